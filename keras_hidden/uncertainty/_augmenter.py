"""Draws the inputs for test-time augmentation."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import checks, compat
from keras_hidden._core.arrays import has_text
from keras_hidden._core.data.source import Source, length, rows_of
from keras_hidden._core.model import walk
from keras_hidden._core.store import repeatable
from keras_hidden._core.typing import Tensor
from keras_hidden.augment import Augmentation, Trait, hooks

# What an augmentation does is tried with this many seeds, on this many examples.
TRIALS, _ROWS = 10, 4
_STOCK_MIXERS = (keras.layers.MixUp, keras.layers.CutMix)


class _Seeded(keras.StatelessScope):
    """Gives each of Keras's generators a seed of its own, and leaves it as it was."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._random = np.random.default_rng(seed)

    def get_current_value(self, variable: keras.Variable) -> Tensor | None:
        value = super().get_current_value(variable)
        if value is None and compat.is_seed_state(variable):
            value = ops.array(self._random.integers(2**30, size=2), variable.dtype)
            self.add_update((variable, value))
        return value


class _InTraining(keras.layers.Layer):
    """Layers that are called within it augment, and draw from Keras's generators."""

    def __init__(self) -> None:
        super().__init__(name="augment")
        self.built = True

    def call(self, *, function: Callable[[], None], training: bool = True) -> None:
        function()


class Augmenter:
    """The `augment` argument of `mc_predict`, as a function of a batch and a seed.

    Attributes:
        given: The argument.
        varies: Whether two draws for one batch have differed so far.
    """

    def __init__(self, augment: Any) -> None:
        if not callable(augment) or isinstance(augment, type):
            rule = "an augmentation layer, or a function of a batch of inputs"
            fix = "For several layers, use `kh.augment.Compose`."
            raise checks.invalid("augment", rule, augment, fix)
        self.given, self._in_training = augment, _InTraining()
        self._layers = (
            walk.all_layers(augment) if isinstance(augment, keras.Layer) else []
        )
        self._latest: tuple[Any, Any] = None, None
        self.varies = False

    def refuse_mixing(self, inputs: Any) -> None:
        inputs = rows_of(inputs, slice(_ROWS))
        is_mixer = any(isinstance(layer, _STOCK_MIXERS) for layer in self._layers)
        if (
            is_mixer
            or self.has_trait(Trait.MIXES_EXAMPLES)
            or self._seems_to_mix(inputs)
        ):
            rule = "an augmentation that treats each example by itself"
            fix = "It mixes the examples of a batch, as MixUp and CutMix do."
            raise checks.invalid("augment", rule, self.given, fix)

    def draw(self, inputs: Any, seed: int) -> Any:
        """As a call, and notes whether it `varies`."""
        result = self(inputs, seed)
        if not self.varies:
            self.varies = self._latest[0] is inputs and not same(
                self._latest[1], result
            )
            self._latest = inputs, result
        return result

    def __call__(self, inputs: Any, seed: int) -> Any:
        result = self.run(tree.map_structure(np.copy, inputs), seed)
        # This turns a list of texts or numbers into an array.
        source = Source((result,), name="augment(x)")
        parts = tree.flatten(source.data)
        if any(np.shape(part)[:1] != (length(inputs),) for part in parts):
            raise ValueError(
                f"`augment` must give the inputs alone, with a row for each of the "
                f"{length(inputs)} examples that it got. It gave the shapes "
                f"{[tuple(np.shape(part)) for part in parts[:8]]}."
            )
        return next(source.inputs())

    def run(self, element: Any, seed: int) -> Any:
        """What it gives for anything that it takes, unchecked."""
        augment, results = self.given, []
        if isinstance(augment, Augmentation):
            with repeatable.seeded(seed), _Seeded(seed):
                return hooks.apply(augment, element, ops.array([seed, 0], "int32"))
        with repeatable.seeded(seed), _Seeded(seed):
            self._in_training(
                function=lambda: results.append(augment(element)), training=True
            )
        return results[0]

    def has_trait(self, traits: Trait) -> bool:
        ours = (layer for layer in self._layers if isinstance(layer, Augmentation))
        return any(hooks.has_trait(layer, traits) for layer in ours)

    @property
    def is_channels_first(self) -> bool:
        data_format = getattr(self.given, "data_format", None)
        return checks.data_format(data_format) == "channels_first"

    def _seems_to_mix(self, inputs: Any) -> bool:
        """Whether what becomes of the first example depends on the others."""
        if isinstance(self.given, Augmentation) or has_text(inputs):
            return False
        copies = rows_of(inputs, np.zeros(length(inputs), int))

        def first_row(batch: Any, seed: int) -> Any:
            return rows_of(self(batch, seed), slice(1))

        for seed in range(TRIALS):
            pair = [first_row(inputs, seed), first_row(copies, seed)]
            if not same(pair[0], pair[1], tolerance=1e-4):
                # Unless it draws from a generator that the seed does not reach.
                return all(
                    same(result, first_row(batch, seed))
                    for batch, result in zip((inputs, copies), pair, strict=True)
                    for _ in range(TRIALS)
                )
        return False


def same(first: Any, second: Any, tolerance: float = 0.0) -> bool:
    """Compares structures of arrays. The tolerance is a share of the largest value."""

    def is_same(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape or a.dtype.kind != "f":
            return np.array_equal(a, b)
        return np.allclose(a, b, 0, tolerance and tolerance * np.abs(a).max(), True)

    return all(map(is_same, tree.flatten(first), tree.flatten(second)))
