"""Ties the weights of a whole model to those of another."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_hidden._core import checks, compat
from keras_hidden._core.model import walk
from keras_hidden._core.model.holders import StandsForModel
from keras_hidden._core.model.substitution import read
from keras_hidden._core.typing import Shape, Tensor

_FIX = (
    "Weights are paired by position. Choose those to tie with `layers=`, or pass "
    "the matching part of the other model as `target`."
)


@dataclasses.dataclass
class _Ties:
    """What a config keeps of the target. Keras does not look inside this class."""

    positions: Sequence[Sequence[int]]
    # The shape and the dtype of each copied weight.
    copies: Sequence[Sequence[Any]]
    live_target: keras.Layer | None


@keras.saving.register_keras_serializable(package="keras_hidden")
class TiedModel(StandsForModel, keras.Model):
    """A model whose weights are pulled towards those of another.

    It computes what `model` does, and adds `strength * sum((w - w_target)**2)` to
    the loss, with no half. Compile, fit and save it in place of `model`, whose own
    weights it trains, and whose preprocessor and `compute_loss` it uses.

    Kernels, biases, scales and offsets are tied; moving statistics are not. They are
    paired by position, and must agree in name and shape. If `target` is a part of
    `model`, or all of it, that part is tied to its present values. A pair adds
    nothing while both of its sides are frozen.

    Args:
        model: The built model to train.
        target: The built model to stay close to.
        strength: The factor on the penalty, at least 0.
        live: If false, the weights of `target` are copied now, and held as weights
            that do not train. If true, `target` itself becomes a part of this model,
            and the penalty trains both sides. Tie two models once, not once each.
        layers: The layers of `model` to tie, as for `kh.prefit.lsuv`. `target` then
            holds just their counterparts, or holds them in the same places.

    Attributes:
        model: The given model, free of the tie: the one to deploy.
        target: The given target if `live`, else `None`.

    Example:
        >>> def dense(kernel):
        ...     start = keras.initializers.Constant(np.array([kernel]))
        ...     layer = keras.layers.Dense(2, kernel_initializer=start)
        ...     return keras.Sequential([keras.Input((1,)), layer])
        >>> tied = kh.regularizers.TiedModel(dense([1, 2]), dense([0, 4]), 1.0)
        >>> _ = tied(np.ones((1, 1)))
        >>> float(sum(tied.losses))
        5.0

    Reference:
        Goodfellow, Bengio and Courville, 2016, Deep Learning, section 7.9
    """

    def __init__(
        self,
        model: keras.Layer,
        target: keras.Layer,
        strength: float = 0.01,
        *,
        live: bool = False,
        layers: walk.Selection = None,
        **kwargs: Any,
    ) -> None:
        walk.check_model(model)
        # `compile` reads the outermost policy to decide on loss scaling.
        kwargs.setdefault("dtype", model.dtype_policy)
        super().__init__(autocast=False, **kwargs)
        self.strength = checks.number("strength", strength, 0)
        self.live = checks.flag("live", live)
        is_loading = isinstance(target, _Ties)
        self._ties = target if is_loading else _plan(model, target, layers, self.live)
        self.model = model
        self.target = self._ties.live_target
        if not is_loading:
            self._warn_of_own_step(
                "Tie the network inside that model, and add `self.losses` to its loss."
            )
        self._copies = [
            self.add_weight(
                name=f"target_{index}",
                shape=tuple(shape),
                dtype=dtype,
                initializer="zeros",
                trainable=False,
            )
            for index, (shape, dtype) in enumerate(self._ties.copies)
        ]
        if hasattr(model, "output_names"):
            self.output_names = list(model.output_names)
        if not is_loading and not self.live:
            values = _parameters(target)
            for copy, (_, j) in zip(self._copies, self._ties.positions, strict=True):
                copy.assign(values[j].numpy())
        self.built = True

    def pairs(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """Each tied weight of `model`, with the weight that it is pulled towards."""
        ours = _parameters(self.model)
        if self.live:
            theirs = _parameters(self.target)
            return [(ours[i], theirs[j]) for i, j in self._ties.positions]
        places = zip(self._ties.positions, self._copies, strict=True)
        return [(ours[i], copy) for (i, _), copy in places]

    def call(self, inputs: Any, training: bool | None = None, **kwargs: Any) -> Any:
        outputs = self.model(inputs, training=training, **kwargs)
        # Like a kernel regularizer, it counts once however often it is called.
        if not compat.has_own_losses(self):
            self.add_loss(self._penalty())
        return outputs

    def _penalty(self) -> Tensor:
        total = ops.zeros((), keras.backend.result_type(self.dtype, "float32"))
        for pair in self.pairs():
            if any(side.trainable for side in pair):
                weight, target = (ops.cast(read(side), total.dtype) for side in pair)
                total += ops.sum(ops.square(weight - target))
        return ops.cast(self.strength, total.dtype) * total

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """The outputs keep the masks that `model` gave them."""

    def compute_output_spec(self, inputs: Any, **kwargs: Any) -> Any:
        # `model` can be unbuilt only while a larger model is being loaded.
        run = self.model.compute_output_spec if self.model.built else self.model
        return run(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.model.compute_output_shape(input_shape)

    def export(self, *args: Any, **kwargs: Any) -> Any:
        """Exports `model` alone: serving needs no targets."""
        export: Any = getattr(self.model, "export", super().export)
        return export(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        # Keras marks an object as shared when it meets it a second time, too late
        # for a config that has been copied since. So it meets the target twice here.
        keras.saving.serialize_keras_object(self.target)
        return {
            **super().get_config(),
            "model": keras.saving.serialize_keras_object(self.model),
            "target": keras.saving.serialize_keras_object(self.target),
            "strength": self.strength,
            "positions": [list(pair) for pair in self._ties.positions],
            "copies": [[list(copy.shape), copy.dtype] for copy in self._copies],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        model, target = (
            keras.saving.deserialize_keras_object(config.pop(name), custom_objects)
            for name in ("model", "target")
        )
        ties = _Ties(config.pop("positions"), config.pop("copies"), target)
        return cls(model, ties, live=target is not None, **config)


def _plan(model: keras.Layer, target: Any, layers: walk.Selection, live: bool) -> _Ties:
    if not isinstance(target, keras.Layer):
        fix = "To tie one weight to an array, use `kh.regularizers.ParameterTying`."
        raise checks.invalid("target", "a Keras model", target, fix)
    positions = _tied_positions(model, target, layers, live)
    if live:
        return _Ties(positions, [], target)
    ours = _parameters(model)
    copies = [(ours[i].shape, ours[i].dtype) for i, _ in positions]
    return _Ties(positions, copies, None)


def _own_parameter_ids(layers: Iterable[keras.Layer]) -> set[int]:
    # `trainable_weights` would leave out a base that is unfrozen only later.
    return {id(weight) for layer in layers for weight in compat.own_parameters(layer)}


def _parameters(model: keras.Layer) -> list[keras.Variable]:
    """The weights that gradients train, frozen ones included; no statistics."""
    found = _own_parameter_ids(walk.all_layers(model))
    return [weight for weight in model.weights if id(weight) in found]


def _tied_positions(
    model: keras.Layer, target: keras.Layer, layers: walk.Selection, live: bool
) -> list[tuple[int, int]]:
    """Each tie, as positions in the `_parameters` of `model` and of `target`."""
    ours, theirs = _parameters(model), _parameters(target)
    for name, layer, weights in (("model", model, ours), ("target", target, theirs)):
        if not layer.built or not weights:
            raise ValueError(
                f"`{name}` must be built and have weights. Received: {name}={layer!r}. "
                "Start it with a `keras.Input`, or call it on a batch."
            )
    for part in walk.select(model, layers):
        if part.quantization_mode:
            raise ValueError(
                f"Layer {part.name!r} is quantized, so its kernel cannot be tied. "
                "Quantize after training, or leave it out with `layers=`."
            )
    selected = _own_parameter_ids(walk.select(model, layers))
    chosen = [i for i, weight in enumerate(ours) if id(weight) in selected]
    shared = {id(weight): j for j, weight in enumerate(theirs)}
    if layers is None and shared.keys() <= selected:
        chosen = [i for i in chosen if id(ours[i]) in shared]
    if not chosen:
        raise ValueError(f"`layers` selects no weights. Received: layers={layers!r}")

    # `target` is a twin of the chosen layers, or else laid out like the model.
    places = range(len(theirs)) if len(chosen) == len(theirs) else chosen
    pairs = [
        (i, shared.get(id(ours[i]), j)) for i, j in zip(chosen, places, strict=True)
    ]
    is_quantized = any(part.quantization_mode for part in walk.all_layers(target))
    fix = "`target` is quantized: pass it as it was before." if is_quantized else _FIX
    for i, j in pairs:
        _check_match(ours[i], theirs[j] if j < len(theirs) else None, fix)
    if layers is None and len(pairs) < len(theirs):
        raise ValueError(
            f"`target` has {len(theirs)} weights to train, `model` {len(ours)}. {_FIX}"
        )
    if live:
        pairs = [(i, j) for i, j in pairs if ours[i] is not theirs[j]]
    if not pairs:
        raise ValueError(
            "With `live=True`, `target` needs weights of its own, but it shares them "
            "with `model`. Leave `live` out to tie them to their present values."
        )
    return pairs


def _check_match(
    weight: keras.Variable, partner: keras.Variable | None, fix: str
) -> None:
    found = "it has no more weights"
    if partner is not None:
        # Keras numbers the weights that were given no name.
        unnamed = all(w.name.startswith("variable") for w in (weight, partner))
        same_name = unnamed or weight.name == partner.name
        if same_name and tuple(weight.shape) == tuple(partner.shape):
            return
        found = f"in its place is {partner.path!r} of shape {tuple(partner.shape)}"
    raise ValueError(
        f"`target` has no match for {weight.path!r} of shape {tuple(weight.shape)}: "
        f"{found}. {fix}"
    )
