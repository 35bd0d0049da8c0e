"""What an augmentation does, as far as streams, groups and trainers must know."""

import enum


class Trait(enum.Flag):
    NONE = 0
    # Masks, boxes and keypoints must follow the pixels.
    MOVES = enum.auto()
    # It changes even the images that it skips, as a crop does.
    ALWAYS_ACTS = enum.auto()
    READS_RANGE = enum.auto()
    # It reads the range for nothing but its default fill.
    FILLS = enum.auto()
    LEAVES_RANGE = enum.auto()
    NEEDS_BOXES = enum.auto()
    FOLLOWS_EPOCHS = enum.auto()
    MIXES_EXAMPLES = enum.auto()
    MIXES_LABELS = enum.auto()
    REFUSES_MASKS = enum.auto()
    # And keypoints.
    REFUSES_BOXES = enum.auto()
    # It also takes tables, sequences and hidden features.
    ANY_RANK = enum.auto()
    # It is a `Crop`.
    CROPS = enum.auto()
    # It is part of a group whose other part must toss the same coin for `probability`.
    SHARES_COIN = enum.auto()

    REFUSES_TARGETS = REFUSES_MASKS | REFUSES_BOXES
    FILLS_GREY = READS_RANGE | FILLS
