"""Replays a schedule of policies over the epochs of `fit`."""

from typing import Any

import keras

from keras_hidden._core import checks
from keras_hidden._core.model import walk
from keras_hidden.augment import AutoAugment, PolicySchedule


class PolicyReplay(keras.callbacks.Callback):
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

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # On JAX, reading the model lets an assignment reach its training state.
        model = self.model
        layers = walk.all_layers(model) if self._layer is None else [self._layer]
        layers = [layer for layer in layers if isinstance(layer, AutoAugment)]
        if not layers:
            raise ValueError(
                "PolicyReplay found no AutoAugment layer in the model. If it is in "
                "your dataset, pass it as `layer`."
            )
        for layer in layers:
            layer.policy = self._schedule.stretch(self.params["epochs"])[epoch]
