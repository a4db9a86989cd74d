"""Keeps a session's answers right where a narrow type would lose them.

guard       decides what to check, and which plan answers
coverage    which inputs are like those that were checked
witness     runs an input on `cpu` too, and says whether a plan agrees
yardstick   how far from `cpu`'s answer rounding may take a device's
blame       which nodes to widen; `validate` gives its advice from the same
"""

from im2cube.guard.guard import Guard

__all__ = ["Guard"]
