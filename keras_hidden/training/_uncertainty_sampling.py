"""Uncertainty-based sampling: training on each image's hardest augmentations."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import checks
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.model import tasks
from keras_hidden._core.model.losses import example_losses
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment import Augmentation, Compose, MixUp, hooks, search_space
from keras_hidden.training._shared import _base
from keras_hidden.training._shared._wrapper import ModelWrapper

# A loss this close to that of guessing, for this many steps, counts as stuck.
_NEAR_CHANCE, _STUCK_STEPS = 0.01, 100


@keras.saving.register_keras_serializable(package="keras_hidden")
class UncertaintySampling(ModelWrapper):
    """Augments each image several times, and trains on the versions of highest loss.

    Candidates are scored by the compiled loss, in inference mode. The training logs are
    those of the chosen ones, so they look worse than validation's. TensorFlow only.

    Args:
        model: A model of raw pixels, which does its own rescaling. It is trained in
            place, and stays available as `.model`.
        candidates: How many to make of each image, at most 1,024.
        keep: How many of those to train on.
        num_ops: The random ops per candidate, at most 16. Each has a uniform magnitude,
            and fires with the chance 1/2.
        ops: The names to draw from; by default the 15 of AutoAugment.
        mixup: Whether MixUp is one more op to draw, which mixes 6% of the candidates
            at the defaults. It needs one-hot labels.
        then: A `kh.augment` layer for each candidate after that, such as crop and flip.
            The authors' code ends it with `MixUp(1.0, probability=0.5)`.
        warmup_steps: For this many of the optimizer's first steps, it keeps random
            candidates. Against the hardest ones, an untrained net does best by giving
            all classes the same chance, and one without normalization can stay there.
            `fit` warns if it does.
        value_range, data_format, seed: As for every augmentation.

    Example:
        >>> stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        >>> model = keras.Sequential([keras.Input((8, 8, 3)), *stages])
        >>> flip = kh.augment.RandomFlip()
        >>> trainer = kh.training.UncertaintySampling(model, then=flip)
        >>> trainer.compile("adam", "sparse_categorical_crossentropy")
        >>> trainer.model is model
        True

    Reference:
        Wu, Zhang, Valiant and Ré, 2020, https://arxiv.org/abs/2005.00695
    """

    _PARTS = ("model", "then")
    _ARGUMENTS = (
        "candidates",
        "keep",
        "num_ops",
        "ops",
        "mixup",
        "warmup_steps",
        "value_range",
        "data_format",
        "seed",
    )
    _TAKES_IMAGES = _HAS_OWN_STEP = True

    def __init__(
        self,
        model: keras.Model,
        candidates: int = 4,
        keep: int = 1,
        *,
        num_ops: int = 2,
        ops: Sequence[str] | None = None,
        mixup: bool = False,
        then: Augmentation | None = None,
        warmup_steps: int = 0,
        value_range: ValueRange | None = None,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, **kwargs)
        tasks.warn_of_own_loss(model, "UncertaintySampling")
        self.candidates = checks.integer("candidates", candidates, 2, 1024)
        fix = "With all candidates kept, there is nothing to choose."
        self.keep = checks.integer("keep", keep, 1, self.candidates - 1, fix=fix)
        self.num_ops = checks.integer("num_ops", num_ops, int(then is None), 16)
        self.ops = search_space.check_names(ops)
        self.mixup = checks.flag("mixup", mixup)
        self.warmup_steps = checks.integer("warmup_steps", warmup_steps, 0)
        self._classes: int | None = None
        self._at_chance_since = math.inf
        stages: list[Augmentation] = []
        if self.num_ops:
            # MixUp takes its share of the draws, and leaves the others an Identity.
            names = (*self.ops, "Identity") if self.mixup else self.ops
            magnitudes = np.linspace(0, 10, 51).tolist()
            stages.append(search_space.SampledOps(names, magnitudes, num_ops))
            if self.mixup:
                probability = 1 - (1 - 0.5 / len(names)) ** num_ops
                stages.append(MixUp(1.0, probability=probability))
        options = {"value_range": value_range, "data_format": data_format, "seed": seed}
        self._augment = augment = Compose([*stages, *hooks.check_then(then)], **options)
        self.then, self.seed = then, augment.seed
        self.value_range, self.data_format = augment.value_range, augment.data_format
        self._build_like_model()

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        hooks.check_keeps_size(self._augment, input_shape)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        element = self._labeled(data)
        self._watch_range(element[0], self.value_range)
        count = ops.shape(element[0])[0]
        copies = _base.repeated(element, self.candidates)
        x, y, weights = hooks.apply_in_step(self._augment, copies)
        losses = example_losses(self.loss, y, self(x, training=False))
        if self.warmup_steps:
            # Of equal losses the first are kept, and those are as random as any.
            losses = ops.where(self.optimizer.iterations < self.warmup_steps, 0, losses)
        by_image = ops.transpose(ops.reshape(losses, (self.candidates, -1)))
        rows = ops.top_k(by_image, self.keep)[1] * count
        rows = ops.reshape(rows + ops.arange(count)[:, None], (-1,))
        x, y, weights = tree.map_structure(
            lambda one: None if one is None else ops.take(one, rows, axis=0),
            (x, y, weights),
        )
        loss, result = self._learn(x, y, weights)
        if not tree.is_nested(result) and len(result.shape) == 2:
            self._classes = max(2, result.shape[1] or 0)
        return self._report(loss, count, y, result, weights)

    def _end_epoch(self, logs: dict[str, float]) -> None:
        if self._classes is None:
            return
        step, chance = int(self.optimizer.iterations.numpy()), math.log(self._classes)
        if not math.isclose(logs["loss"], chance, rel_tol=_NEAR_CHANCE):
            self._at_chance_since = math.inf
            return
        self._at_chance_since = min(step, self._at_chance_since)
        if step - self._at_chance_since >= _STUCK_STEPS:
            warnings.warn(
                f"UncertaintySampling's loss stays at {chance:.2f}, that of guessing "
                f"among {self._classes} classes. Against the hardest candidates, the "
                "net has learned to give all classes the same chance. Train a new one "
                "with a few epochs of `warmup_steps`, or with normalization layers.",
                stacklevel=2,
            )
