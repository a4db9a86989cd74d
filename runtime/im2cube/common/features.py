"""What a plan for the A2 may rely on, and a card may turn out not to give."""

from enum import Flag, auto


class Feature(Flag):
    """Something that makes a plan faster, and that a plainer form does without."""

    NONE = 0
    SATURATION = auto()  # a block's Clips, which Fixpipe does by saturating
    BLOCKS = auto()
    FUSION = auto()  # all that `fuse=False` turns off, which includes every flag between cores
    INT8 = auto()  # without it, quantized layers run in float


PLAIN = Feature.SATURATION | Feature.BLOCKS | Feature.FUSION  # what the plain form does without
