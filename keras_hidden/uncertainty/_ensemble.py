"""Several models as one."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
from keras import ops, tree

from keras_hidden._core import checks
from keras_hidden._core.model import model_outputs, tasks
from keras_hidden._core.model.holders import Preprocesses
from keras_hidden._core.model.layer_kinds import CombinesModels
from keras_hidden.uncertainty import _passes
from keras_hidden.uncertainty._prediction import Predictions

if TYPE_CHECKING:
    from keras_hidden.uncertainty._bagging import OutOfBag

METHODS = ("mean", "vote")


@keras.saving.register_keras_serializable(package="keras_hidden")
class Ensemble(CombinesModels, Preprocesses, keras.Model):
    """A model that averages the predictions of others, or lets them vote.

    It puts out the members' mean probabilities or values, or each class's share of
    their votes. Logits become probabilities first, so members with and without a
    softmax mix. `predict_uncertainty` also tells how far they disagree.

    Args:
        models: Two or more models with the same inputs and the same task. They are
            used, not copied. Each keras-hub task applies its own preprocessor.
        method: `"mean"` or `"vote"`.
        outputs: What the members put out, as for `mc_predict`.

    Attributes:
        members: The models.
        out_of_bag: Set by `bagging`, else `None`. Copies keep it; files do not.

    Example:
        >>> models = [
        ...     keras.Sequential([keras.Input((8,)), keras.layers.Dense(3, "softmax")])
        ...     for _ in range(4)
        ... ]
        >>> kh.uncertainty.Ensemble(models)(np.ones((5, 8))).shape == (5, 3)
        True

    Reference:
        Goodfellow, Bengio and Courville, Deep Learning, 2016, section 7.11
    """

    out_of_bag: "OutOfBag | None"

    def __init__(
        self,
        models: Sequence[keras.Model],
        *,
        method: str = "mean",
        outputs: model_outputs.Outputs = "auto",
        **kwargs: Any,
    ) -> None:
        # Each member casts the inputs to its own precision.
        super().__init__(**{"autocast": False, **kwargs})
        if (
            not isinstance(models, list | tuple)
            or not all(isinstance(model, keras.Model) for model in models)
            or not 2 <= len(models) == len(set(map(id, models)))
        ):
            rule = "a list of two or more Keras models, each of them once"
            raise checks.invalid("models", rule, models)
        for model in models:
            _check_predictions(model)
        self._members = list(models)
        self.method = checks.choice("method", method, METHODS)
        # As text, since Keras would wrap a list or a dict in a type of its own.
        self._kinds_json = json.dumps(model_outputs.check(outputs))
        self.out_of_bag = None
        if all(getattr(model, "outputs", None) for model in models):
            self._read([_symbolic_outputs(model) for model in models])
            # `export` takes its signature from the shapes given here.
            shapes = list(map(_input_shapes, models))
            is_shared = not tasks.is_task(self) or shapes[1:] == shapes[:-1]
            each = dict(zip(self._input_keys(), shapes, strict=True))
            self.build(shapes[0] if is_shared else each)

    @property
    def members(self) -> list[keras.Model]:
        return list(self._members)

    @property
    def _kinds(self) -> model_outputs.Outputs:
        return json.loads(self._kinds_json)

    def _held(self) -> list[keras.Model]:
        return self.members

    def _input_keys(self) -> list[str]:
        return [f"member_{index}" for index in range(len(self._members))]

    def preprocess_samples(
        self, x: Any, y: Any = None, sample_weight: Any = None
    ) -> Any:
        """What `fit`, `evaluate` and `predict` do to a batch, if a member is a task."""
        each, y, weights = tasks.preprocess_for_each(self.members, x, y, sample_weight)
        inputs = dict(zip(self._input_keys(), each, strict=True))
        return keras.utils.pack_x_y_sample_weight(inputs, y, weights)

    def _first_member(self) -> tuple[keras.Model, model_outputs.Outputs]:
        return self._members[0], self._kinds

    def _read(self, results: list[Any]) -> list[list[model_outputs.Reading]]:
        vote = self.method == "vote"
        return model_outputs.read(self.members, results, self._kinds, vote)

    def call(self, inputs: Any, training: bool = False) -> Any:
        keys = self._input_keys()
        if not (isinstance(inputs, dict) and set(inputs) == set(keys)):
            inputs = dict.fromkeys(keys, inputs)
        results = [
            model(inputs[key], training=training)
            for key, model in zip(keys, self._members, strict=True)
        ]
        vote = self.method == "vote"
        rows = [
            [r.tensor(y, vote) for r, y in zip(own, tree.flatten(result), strict=True)]
            for own, result in zip(self._read(results), results, strict=True)
        ]
        means = [ops.mean(ops.stack(column), 0) for column in zip(*rows, strict=True)]
        return tree.pack_sequence_as(results[0], means)

    def predict_uncertainty(
        self,
        data: Any,
        *,
        batch_size: int | None = None,
        return_samples: bool = False,
        verbose: int = 1,
    ) -> Predictions:
        """Gives what `mc_predict` gives, with the members in place of the passes.

        Args:
            data: What `fit` takes. Labels are ignored.
            batch_size: The most examples to run at once.
            return_samples: Whether to keep each member's prediction, as `samples`.
            verbose: 0 hides the progress bar.
        """
        return _passes.summarize(
            self.members,
            data,
            outputs=self._kinds,
            batch_size=batch_size,
            vote=self.method == "vote",
            return_samples=return_samples,
            verbose=verbose,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Keras copies and pickles a model by saving it.
        return *super().__reduce__(), {"out_of_bag": self.out_of_bag}

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "models": list(map(keras.saving.serialize_keras_object, self._members)),
            "method": self.method,
            "outputs": self._kinds,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Ensemble":
        models = list(map(_load_member, config["models"]))
        return cls(**{**config, "models": models})


def _load_member(config: dict[str, Any]) -> keras.Model:
    model = keras.saving.deserialize_keras_object(config)
    if tasks.is_task(model) and (compiled := config.get("compile_config")):
        # It has come back with its default loss, which may read its outputs otherwise.
        keras.Model.compile(model, **keras.saving.deserialize_keras_object(compiled))
    return model


def _check_predictions(model: keras.Model) -> None:
    if tasks.is_task(model) and tasks.has_own(model, "predict_step"):
        raise ValueError(
            f"An ensemble cannot average {model.name!r}: its `predict_step` turns its "
            "outputs into something else, as a detector's does into a list of boxes. "
            "Call each model's `predict`, and merge the results."
        )
    tasks.warn_of_own_prediction(model)


def _input_shapes(model: keras.Model) -> Any:
    inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    return tree.map_structure(lambda x: x.shape, inputs)


def _symbolic_outputs(model: keras.Model) -> Any:
    if isinstance(model, keras.Sequential):
        last = model.layers[-1]
        return model.outputs[0] if len(model.outputs) == 1 else last.output
    return model.output
