"""What `validate` has yet to import from `opening`."""

from im2cube.opening import model_to_plan, open_model

__all__ = ["model_to_plan", "open_model"]
