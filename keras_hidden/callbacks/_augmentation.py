"""Callbacks that keep an augmentation in step with the epochs of `fit`."""

from typing import Any

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import epochs
from keras_hidden._core.model import walk
from keras_hidden.augment import Augmentation, AutoAugment, PolicySchedule
from keras_hidden.callbacks._copying import Copyable, Reference


class AugmentationScheduler(Copyable):
    """Makes the pass over a stream in epoch `n` of `fit` the stream's epoch `n`.

    A stream counts its own passes, and its schedules and draws follow that count.
    Reading the dataset, as LSUV does, puts it ahead of `fit`, and a resumed run starts
    it behind. With this callback, a resumed run gets the batches of an unbroken one.
    Streams that this one reads from follow too.

    Args:
        source: The dataset that `stream` gave. If you have changed it since, as by
            `map` or `repeat`, give the layer whose `stream` you called.

    Example:
        >>> noise = kh.augment.GaussianNoise(lambda epoch: 1.0 if epoch < 5 else 0.0)
        >>> train = noise.stream((np.zeros((4, 2)), np.zeros(4)))
        >>> model = keras.Sequential([keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> options = {"callbacks": [kh.callbacks.AugmentationScheduler(train)]}
        >>> options |= {"initial_epoch": 5, "epochs": 6, "shuffle": False}
        >>> model.fit(train, verbose=0, **options).history["loss"]
        [0.0]
    """

    def __init__(self, source: Any) -> None:
        super().__init__()
        is_stream = tensorflow_glue.is_dataset(source) and epochs.positions(source)
        if not (is_stream or isinstance(source, Augmentation)):
            rule = "a training stream as `stream` gave it, or the layer that made it"
            raise checks.invalid("source", rule, source)
        self._source = source
        self._epoch: int | None = None

    def _in_copies(self) -> dict[str, Any]:
        return {"_source": Reference(self._source)}

    @property
    def _positions(self) -> list[epochs.Position]:
        return epochs.positions(self._source)

    def on_train_begin(self, logs: Any = None) -> None:
        if self._source is None:
            raise ValueError(
                "This AugmentationScheduler was unpickled without its stream, which "
                "cannot leave its process. Make it where you call `stream`."
            )
        if not self._positions:
            raise ValueError(
                "AugmentationScheduler was given a layer without a training stream. "
                "Give it the layer whose `stream` you called, not one of its members."
            )
        steps, lengths = self.params.get("steps"), [p.length for p in self._positions]
        if steps and None not in lengths and steps not in lengths:
            raise ValueError(
                f"An epoch of `fit` has {steps} steps, but a pass over the stream has "
                f"{lengths[-1]}, so the two cannot be kept in step. Batch before "
                "`stream`, and leave out `steps_per_epoch` or set it to that length."
            )

    def _set(self, epoch: int) -> None:
        for position in self._positions:
            for passes in position.passes:
                passes.set(epoch)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        self._set(epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Again, as a later callback may have read the stream meanwhile.
        if self._epoch is not None:
            self._set(self._epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # The pass has its number. The next may be prefetched before its epoch begins.
        if self._epoch is not None:
            self._set(self._epoch + 1)
            self._epoch = None


class PolicyReplay(Copyable):
    """Gives `AutoAugment` each epoch's policy, from a schedule stretched to fit.

    Args:
        schedule: A `PolicySchedule`, such as `population_based_augment` finds.
        layer: The layer, if it is in your dataset. By default, those in the model.

    Example:
        >>> off, on = (kh.augment.Policy([[("Invert", p, None)]]) for p in (0.0, 1.0))
        >>> layer = kh.augment.AutoAugment(off)
        >>> schedule = kh.augment.PolicySchedule([off, on])
        >>> replay = kh.callbacks.PolicyReplay(schedule, layer)
        >>> replay.set_params({"epochs": 100})
        >>> replay.on_epoch_begin(50)
        >>> layer.policy == on
        True
    """

    def __init__(
        self, schedule: PolicySchedule, layer: AutoAugment | None = None
    ) -> None:
        super().__init__()
        if not isinstance(schedule, PolicySchedule):
            fix = "A single policy needs no callback: use `AutoAugment(policy)`."
            raise checks.invalid("schedule", "a PolicySchedule", schedule, fix)
        if not isinstance(layer, AutoAugment | None):
            raise checks.invalid("layer", "an AutoAugment layer", layer)
        self._schedule, self._layer = schedule, layer
        self._original = layer

    def _in_copies(self) -> dict[str, Any]:
        # The dataset may have the layer that was given, or one copied along with this.
        return {"_original": Reference(self._original)}

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # On JAX, reading the model lets an assignment reach its training state.
        model = self.model
        layers: list[Any] = [self._layer, self._original]
        if self._layer is None:
            layers = walk.all_layers(model)
        elif self._layer is self._original:
            layers = [self._layer]
        layers = [layer for layer in layers if isinstance(layer, AutoAugment)]
        if not layers:
            raise ValueError(
                "PolicyReplay found no AutoAugment layer in the model. If it is in "
                "your dataset, pass it as `layer`."
            )
        for layer in layers:
            layer.policy = self._schedule.stretch(self.params["epochs"])[epoch]
