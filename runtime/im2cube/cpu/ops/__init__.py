"""A file for each operator, whose `LOWERINGS` turn its steps into layers of kernels/cpu/ops."""
