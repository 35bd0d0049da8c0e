"""The kinds of export. Each has a test module that applies the points that fit it.

The points are numbered as in docs/contributing.md.
"""

import dataclasses
from collections.abc import Callable, Sequence

from tests.support import normal


@dataclasses.dataclass(kw_only=True)
class Case:
    # The name below `keras_hidden`, such as "layers.ScheduledDropout".
    export: str
    # Calls that must raise, each with a pattern for its message.
    refusals: Sequence[tuple[Callable, str]]
    # Tells apart several cases of one export.
    variant: str = ""
    # The module in `cases/`, set on discovery. A family's layers share one model.
    family: str = ""

    @property
    def id(self):
        return "-".join(filter(None, [self.family, self.export, self.variant]))


@dataclasses.dataclass(kw_only=True)
class LayerCase(Case):
    # Makes the layer from `dtype`, `trainable`, and `seed` if it is `random`.
    make: Callable
    # One example's shape, channels last.
    shape: tuple[int, ...]
    # Asserts on `(layer, x, y)`, where `y` is a new layer's output in training.
    reference: Callable
    # Makes a batch from its full shape and `seed`.
    data: Callable = normal
    # Whether training draws random numbers.
    random: bool = False
    # Whether those draws differ within a batch.
    draws_per_example: bool = True
    # Whether its draws show only on examples that differ.
    mixes_examples: bool = False
    # The axes of `shape` whose size need not be known.
    free_axes: tuple[int, ...] = ()
    # What else `make` needs for channels-first input, if that applies.
    channels_first: dict | None = None
    # Whether it takes a mask over axis 1.
    masks: bool = False
    # Whether float64 goes in and comes out.
    keeps_dtype: bool = True
    # How far rounding may move a value between eager, graph and XLA.
    tolerance: float = 1e-4

    def batch(self, count=6, shape=None, seed=0):
        return self.data(count, *(shape or self.shape), seed=seed)

    def new(self, **options):
        return self.make(**{**({"seed": 1} if self.random else {}), **options})


@dataclasses.dataclass(kw_only=True)
class MixerCase(Case):
    """A layer that needs labels with its images."""

    # Makes the layer for four classes from keywords.
    make: Callable


@dataclasses.dataclass(kw_only=True)
class KernelCase(Case):
    # Takes a uint8 batch.
    call: Callable
    # Takes one uint8 image, and gives the expected one.
    reference: Callable
    tolerance: int = 0


@dataclasses.dataclass(kw_only=True)
class ModelFunctionCase(Case):
    """A function that sets the weights of a model."""

    # Takes the model and the data. If it is random, it fixes its seed.
    call: Callable
    # Asserts on `(model, x)` after the call.
    reference: Callable
    # Gives a new, unbuilt list of layers for batches of six features.
    layers: Callable


@dataclasses.dataclass(kw_only=True)
class CallbackCase(Case):
    # Makes the callback from the training inputs.
    make: Callable
    # Gives a new, unbuilt list of layers for batches of six features.
    layers: Callable
    # Asserts on `(model, x, history)` after 2 epochs of 3 steps at learning rate 0.
    reference: Callable


@dataclasses.dataclass(kw_only=True)
class WrapperCase(Case):
    """A model of `kh.training`. Its numbers are checked in tests/training."""

    # Makes it, with a fixed seed, from a classifier of 8 x 8 colour images.
    make: Callable
    # Whether it uses that classifier.
    wraps: bool = True
    # Gives the `x` and `y` of `fit` from the wrapper, images and labels.
    feed: Callable = lambda wrapper, x, y: (x, y)
    # Whether it trains on JAX too.
    portable: bool = False


@dataclasses.dataclass(kw_only=True)
class ValueCase(Case):
    """Any other object with a config."""

    make: Callable
    # Asserts on the object, as made and as reloaded.
    reference: Callable


@dataclasses.dataclass(kw_only=True)
class FunctionCase(Case):
    """Any other function."""

    # Calls it on fixed data with a fixed seed, and gives a list of NumPy arrays.
    call: Callable
    # Asserts on that list.
    reference: Callable
