"""Augmentation: layers for models and tf.data, image files, policies, and kernels."""

from keras_hidden.augment import kernels
from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._engine._files._image_files import ImageFiles
from keras_hidden.augment._layers._aug_mix import AugMix
from keras_hidden.augment._layers._compose import Compose, OneOf
from keras_hidden.augment._layers._crop import RandomCrop
from keras_hidden.augment._layers._cutout import Cutout
from keras_hidden.augment._layers._elastic import RandomElastic
from keras_hidden.augment._layers._erasing import RandomErasing
from keras_hidden.augment._layers._fancy_pca import FancyPCA
from keras_hidden.augment._layers._flip import RandomFlip
from keras_hidden.augment._layers._lambda import Lambda
from keras_hidden.augment._layers._mixing import CutMix, MixUp, SamplePairing
from keras_hidden.augment._layers._noise_layers import GaussianNoise, SaltAndPepper
from keras_hidden.augment._layers._normalize import Normalize
from keras_hidden.augment._layers._photometric import (
    ColorJitter,
    GaussianBlur,
    RandomSharpness,
)
from keras_hidden.augment._layers._quarter_turn import RandomQuarterTurn
from keras_hidden.augment._layers._resize import Resize
from keras_hidden.augment._layers._resized_crop import RandomResizedCrop
from keras_hidden.augment._layers._scale_jitter import ScaleJitter
from keras_hidden.augment._layers._spec_augment import SpecAugment
from keras_hidden.augment._layers._warps import RandomAffine, RandomPerspective
from keras_hidden.augment._policies._auto_augment import AutoAugment
from keras_hidden.augment._policies._own_ops import Op
from keras_hidden.augment._policies._policy import Policy, PolicySchedule
from keras_hidden.augment._policies._policy_op import PolicyOp
from keras_hidden.augment._policies._rand_augment import RandAugment, TrivialAugment

# isort: split
# For the training wrappers and the searches; not part of the API.
from keras_hidden.augment import _hooks as hooks  # noqa: F401
from keras_hidden.augment._engine._traits import Trait as Trait
from keras_hidden.augment._layers._restyle import Restyle as Restyle
from keras_hidden.augment._layers._sequences import ImageSequences as ImageSequences
from keras_hidden.augment._policies import _search_space as search_space  # noqa: F401

__all__ = [
    "AugMix",
    "Augmentation",
    "AutoAugment",
    "ColorJitter",
    "Compose",
    "CutMix",
    "Cutout",
    "FancyPCA",
    "GaussianBlur",
    "GaussianNoise",
    "ImageFiles",
    "Lambda",
    "MixUp",
    "Normalize",
    "OneOf",
    "Op",
    "Policy",
    "PolicyOp",
    "PolicySchedule",
    "RandAugment",
    "RandomAffine",
    "RandomCrop",
    "RandomElastic",
    "RandomErasing",
    "RandomFlip",
    "RandomPerspective",
    "RandomQuarterTurn",
    "RandomResizedCrop",
    "RandomSharpness",
    "Resize",
    "SaltAndPepper",
    "SamplePairing",
    "ScaleJitter",
    "SpecAugment",
    "TrivialAugment",
    "kernels",
]
