"""What the back ends share when they turn a graph's steps into their own work."""

from im2cube.lowering.registry import Lowered, Lowering, Lowerings, Refusal, Verdict

__all__ = ["Lowered", "Lowering", "Lowerings", "Refusal", "Verdict"]
