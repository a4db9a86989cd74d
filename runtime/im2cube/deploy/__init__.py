"""Writing compiled folders: a model with its tilings and kernels, to copy to servers."""
