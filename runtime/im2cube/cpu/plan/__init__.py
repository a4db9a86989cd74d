"""From a graph to a program for the native library."""
