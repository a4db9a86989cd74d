"""Rewrites of a graph, one a file. Each keeps what the graph's outputs are, up to rounding."""
