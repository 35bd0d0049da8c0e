"""What all augmentations share: the base class, batches, targets and streams."""

from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._image_batch import ImageBatch
from keras_hidden.augment._engine._sampler import Sampler
from keras_hidden.augment._engine._schedule import Scheduled
from keras_hidden.augment._engine._traits import Trait

__all__ = ["Augmentation", "Batch", "ImageBatch", "Sampler", "Scheduled", "Trait"]
