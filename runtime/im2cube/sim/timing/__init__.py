"""The cycle model: how long recorded launches take. Constants are in `a2/target/cycles.py`."""

from im2cube.sim.timing.launches import LaunchTime, profile, time_trace

__all__ = ["LaunchTime", "profile", "time_trace"]
