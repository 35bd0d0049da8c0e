"""Wrappers that change how a model trains, and models that learn an augmentation.

All can be deep-copied and pickled. Those for images take up to 65,536 pixels a side.
"""

from keras_hidden.training._adversarial_auto_augment import AdversarialAutoAugment
from keras_hidden.training._aug_mix_consistency import AugMixConsistency
from keras_hidden.training._cycle_gan import CycleGAN
from keras_hidden.training._gmcem import GMCEM
from keras_hidden.training._isda import ISDA
from keras_hidden.training._smart_augmentation import SmartAugmentation
from keras_hidden.training._tanda import TANDA
from keras_hidden.training._uda import UDA
from keras_hidden.training._uncertainty_sampling import UncertaintySampling

# isort: split
# For the searches; not part of the API.
from keras_hidden.training._shared._base import TrainingModel as TrainingModel
from keras_hidden.training._shared._controller import Controller as Controller

__all__ = [
    "GMCEM",
    "ISDA",
    "TANDA",
    "UDA",
    "AdversarialAutoAugment",
    "AugMixConsistency",
    "CycleGAN",
    "SmartAugmentation",
    "UncertaintySampling",
]
