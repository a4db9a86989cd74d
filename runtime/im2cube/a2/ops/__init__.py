"""From steps to stages: a file for each operator, with all of its lowering and tiling."""
