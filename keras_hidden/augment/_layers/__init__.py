"""The hand-designed augmentations and the groups, one technique a file."""
