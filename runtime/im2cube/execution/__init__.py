"""Running a graph: the device protocols, the plan, and steps on the host."""
