"""Adversarial AutoAugment: a controller that seeks the policies of highest loss."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.model import tasks
from keras_hidden._core.model.losses import example_losses
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment import Augmentation, Compose, Policy, hooks, search_space
from keras_hidden.training._shared import _base
from keras_hidden.training._shared._controller import Controller
from keras_hidden.training._shared._wrapper import ModelWrapper


@keras.saving.register_keras_serializable(package="keras_hidden")
class AdversarialAutoAugment(ModelWrapper):
    """Trains a model against a controller that learns which policies it finds hard.

    For each epoch the controller draws some policies, and every batch is augmented by
    all of them. At the epoch's end, those of higher loss become more likely. The
    training logs are those of the augmented copies. TensorFlow only.

    Args:
        model: A model of raw pixels, which does its own rescaling. It is trained in
            place, and stays available as `.model`.
        policies: How many to draw, at most 1,024. A step costs that many ordinary ones.
        learning_rate: The controller's learning rate. It takes one step per epoch.
        ops: The names to choose from; by default the 15 of AutoAugment.
        then: A `kh.augment` layer for each copy after its policy, such as crop and
            flip.
        value_range, data_format, seed: As for every augmentation.

    Example:
        >>> stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        >>> model = keras.Sequential([keras.Input((8, 8, 3)), *stages])
        >>> len(kh.training.AdversarialAutoAugment(model, 3).policy.sub_policies)
        15

    Reference:
        Zhang, Wang, Zhang and Zhong, 2019, https://arxiv.org/abs/1912.11188
    """

    _PARTS = ("model", "then")
    _ARGUMENTS = (
        "policies",
        "learning_rate",
        "ops",
        "value_range",
        "data_format",
        "seed",
    )
    _TAKES_IMAGES = _HAS_OWN_STEP = True

    def __init__(
        self,
        model: keras.Model,
        policies: int = 4,
        *,
        learning_rate: float = 0.01,
        ops: Sequence[str] | None = None,
        then: Augmentation | None = None,
        value_range: ValueRange | None = None,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, **kwargs)
        tasks.warn_of_own_loss(model, "AdversarialAutoAugment")
        fix = "The controller learns by comparing them."
        self.policies = checks.integer("policies", policies, 2, 1024, fix=fix)
        self.learning_rate = checks.positive("learning_rate", learning_rate)
        self.ops = search_space.check_names(ops)
        magnitudes = range(search_space.MAGNITUDES)
        own = search_space.SampledOps(self.ops, magnitudes, search_space.STEPS)
        options = {"value_range": value_range, "data_format": data_format, "seed": seed}
        self._augment = augment = Compose([own, *hooks.check_then(then)], **options)
        self.then, self.seed = then, augment.seed
        self.value_range, self.data_format = augment.value_range, augment.data_format
        sizes = (len(self.ops), search_space.MAGNITUDES)
        repeats = search_space.SUB_POLICIES * search_space.STEPS
        self._controller = Controller(sizes, repeats, seed=self.seed)
        self._controller_optimizer = keras.optimizers.Adam(self.learning_rate)
        self._controller_optimizer.build(self._controller.weights)
        self._choices = self._add_state("choices", self._sample())
        self._totals = self._add_state("totals", np.zeros(self.policies))
        self._build_like_model()

    @property
    def policy(self) -> Policy:
        """The sub-policies of all policies that are now in force, for `AutoAugment`."""
        choices = np.asarray(self._sub_policies()).tolist()
        steps = [[(self.ops[op], 1.0, level) for op, level in one] for one in choices]
        return Policy(steps, mapping=search_space.MAPPING)

    def _sub_policies(self) -> Tensor:
        """The op and the magnitude of each step: int32 `(sub-policies, steps, 2)`."""
        choices = ops.cast(self._choices, "int32")
        return ops.reshape(choices, (-1, search_space.STEPS, 2))

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        hooks.check_keeps_size(self._augment, input_shape)

    def _sample(self) -> np.ndarray:
        updates = int(self._controller_optimizer.iterations.numpy())
        key = seeds.make_key("policies", hooks.key_of(self._augment), updates)
        shape = (self.policies, self._controller.length)
        uniform = np.random.default_rng(key).random(shape, "float32")
        return np.asarray(self._controller.sample(uniform))

    def _end_epoch(self, logs: dict[str, float]) -> None:
        totals = self._totals.numpy().astype("float64")
        # Losses that are equal, or not finite, teach nothing.
        stddev = totals.std() if np.isfinite(totals).all() else 0
        differ = stddev > 1e-6 * abs(totals[0])
        scores = (totals - totals.mean()) / stddev if differ else np.zeros_like(totals)
        experience = (self._choices.numpy(), scores)
        self.distribute_strategy.run(
            lambda: self._controller.improve(self._controller_optimizer, *experience)
        )
        self._choices.assign(self._sample())
        self._totals.assign(np.zeros(self.policies))

    def _choose(self, count: Tensor, draws: Draws) -> list[Tensor]:
        """Each copy of the batch follows one policy, and each image a sub-policy."""
        policy = ops.arange(count) // ops.maximum(count // self.policies, 1)
        sub_policy = draws.below((count,), search_space.SUB_POLICIES)
        rows = policy * search_space.SUB_POLICIES + sub_policy
        return ops.unstack(ops.take(self._sub_policies(), rows, axis=0), 2, axis=-1)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        element = self._labeled(data)
        self._watch_range(element[0], self.value_range)
        copies = _base.repeated(element, self.policies)
        x, y, weights = hooks.apply_in_step(self._augment, copies, self._choose)
        loss, result = self._learn(x, y, weights)
        losses = example_losses(self.loss, y, result)
        if weights is not None:
            losses *= ops.cast(ops.reshape(weights, (-1,)), "float32")
        sums = ops.sum(ops.reshape(losses, (self.policies, -1)), 1)[None]
        self._totals.assign_add(ops.sum(tensorflow_glue.gather_replicas(sums), 0))
        return self._report(loss, ops.shape(element[0])[0], y, result, weights)
