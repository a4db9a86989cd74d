"""Reading a model's inputs from photos and tensor files, or seeding them; and class labels."""

from im2cube.inputs.feeds import Batch, read_feeds, seeded_feeds
from im2cube.inputs.preprocessing import Preprocessing
from im2cube.inputs.shapes import with_shapes

__all__ = ["Batch", "Preprocessing", "read_feeds", "seeded_feeds", "with_shapes"]
