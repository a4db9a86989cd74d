"""Facts about the A2: its chips, cycle costs, tensor layouts, and the kernels' ABI."""
