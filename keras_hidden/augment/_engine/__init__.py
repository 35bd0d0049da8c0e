"""What all augmentations share: the base class, batches, targets and streams."""
