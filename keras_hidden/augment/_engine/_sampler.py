"""What `Augmentation.draw` draws from."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_hidden._core import seeds
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _schedule
from keras_hidden.augment._engine._batch import Batch

# One value for each example, which broadcasts over its pixels.
_ONE = (1, 1, 1)


class Sampler:
    """Gives draws of the shape `(count, *shape)`, for one layer and one batch.

    Attributes:
        batch: The examples.
        draws: The sequence that all draws come from.
        active: The examples that `probability` has chosen.
    """

    def __init__(self, batch: Batch, draws: Draws, active: Tensor) -> None:
        self.batch, self.draws, self.active = batch, draws, active

    @property
    def count(self) -> Any:
        return self.batch.count

    @property
    def size(self) -> Shape:
        return self.batch.size

    def at_epoch(self, option: float | _schedule.Schedule) -> Tensor:
        return self.batch.images.at_epoch(option)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, shape: Sequence[Any] = _ONE
    ) -> Tensor:
        """Float32 from `low` up to `high`."""
        low, high = (ops.cast(end, "float32") for end in (low, high))
        return low + (high - low) * self.draws.uniform((self.count, *shape))

    def normal(
        self, mean: Any = 0.0, stddev: Any = 1.0, shape: Sequence[Any] = _ONE
    ) -> Tensor:
        return mean + stddev * seeds.to_normal(self.draws.uniform((self.count, *shape)))

    def integers(self, low: Any, high: Any, shape: Sequence[Any] = _ONE) -> Tensor:
        """Int32 from `low` to `high - 1`."""
        return low + self.draws.below((self.count, *shape), high - low)

    def chance(self, probability: Any = 0.5, shape: Sequence[Any] = _ONE) -> Tensor:
        return self.draws.chance((self.count, *shape), probability)

    def between(self, ranges: Sequence[Sequence[float]]) -> Tensor:
        """Float32 `(count, len(ranges))`, each column uniform in its range."""
        return self.draws.between(self.count, ranges)

    def keys(self) -> Tensor:
        """A positive int32 per example, for a kernel that draws by itself."""
        return self.draws.keys(self.count)
