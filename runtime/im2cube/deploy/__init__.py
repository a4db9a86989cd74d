"""Compiled folders: a model with its plans and kernels, made once and copied to servers."""
