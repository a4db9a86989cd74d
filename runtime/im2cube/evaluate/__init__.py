"""Ranking a classifier's outputs, and measuring its accuracy over a data set."""
