"""Writes the lines of Python that findings print. Names stand in them by `repr`."""

import io
import keyword
import tokenize
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import compat, tensorflow_glue
from keras_hidden._core.model import (
    model_outputs,
    optimizers,
    parts,
    tasks,
    walk,
)
from keras_hidden._core.model.losses import describe_loss
from keras_hidden._core.model.signals import Signals
from keras_hidden._core.typing import Layer
from keras_hidden.advice._data import Data
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import Output

RESET = "kh.prefit.reset(model)"


def _code_and_remark(line: str) -> tuple[str, str]:
    """A name of the user's may have a `#` too."""
    for token in tokenize.generate_tokens(io.StringIO(line).readline):
        if token.type == tokenize.COMMENT:
            return line[: token.start[1]].rstrip(), token.string.removeprefix("# ")
    return line, ""


def join(*statements: str | None, by_hand: str = "") -> str:
    """One line. If a statement is `None`, a comment says what to do `by_hand`."""
    if None in statements:
        return f"# {by_hand}"
    pieces = [_code_and_remark(statement) for statement in statements if statement]
    code = "; ".join(piece[0] for piece in pieces if piece[0])
    remarks = " ".join(piece[1] for piece in pieces if piece[1])
    return f"{code}  # {remarks}" if remarks else code


def reset(case: Evidence) -> str:
    """For a fault that has spoiled whatever the model has learned so far."""
    return RESET if case.was_fitted and case.model.trainable_weights else ""


def retrofit(case: Evidence, call: str) -> str | None:
    """A statement that copies the model, unless its own step may ignore that."""
    has_own_step = tasks.has_own(case.model, "train_step")
    return None if has_own_step else f"model = kh.retrofit.{call}"


def taking(name: str) -> str:
    """Keeps the `rows` of a tuple of arrays. Frames stay frames."""
    return f"{name} = keras.tree.map_structure(lambda a: np.take(a, rows, 0), {name})"


def see_also(problem: str) -> str:
    return f' See also `kh.recommend("{problem}", model)`.'


def reference(model: Layer, layer: Layer, start: str = "model") -> str | None:
    """An expression for a layer of the model. Unlike a name, it outlasts a rebuild."""
    if layer is model:
        return start
    for (name, *places), part in parts.of(model).items():
        if any(inner is layer for inner in walk.all_layers(part)):
            name = str(name)
            is_name = name.isidentifier() and not keyword.iskeyword(name)
            held = getattr(model, name, None) if is_name else None
            if held is part:
                step = f".{name}"
            elif isinstance(model, keras.Model):
                step = f".layers[{[x is part for x in model.layers].index(True)}]"
            elif isinstance(held, list | tuple) and len(places) == 1:
                step = f".{name}{places}"
            else:
                return None
            return reference(part, layer, start + step)
    return None


def selection(case: Evidence, rows: Sequence[Signals]) -> str:
    """A `layers=` argument for these."""
    found = (reference(case.model, row.layer) or repr(row.name) for row in rows)
    return f"layers=[{', '.join(found)}]"


def _is_plain(value: Any) -> bool:
    leaves = tree.flatten(value)
    return all(isinstance(x, str | int | float | None) for x in leaves)


def _can_load(value: Any) -> bool:
    """Whether Keras can make these objects again from their configs."""
    try:
        keras.saving.deserialize_keras_object(
            keras.saving.serialize_keras_object(value)
        )
    except (NotImplementedError, TypeError, ValueError):
        return False
    return True


def _call(name: str, config: dict[str, Any], usual: dict[str, Any]) -> str:
    options = (f"{key}={v!r}" for key, v in config.items() if v != usual.get(key))
    return f"{name}({', '.join(options)})"


def loss_like(loss: Any, **changes: Any) -> str:
    """The code for a stock loss like this one."""
    known = describe_loss(loss)
    assert known is not None
    name = known.class_name
    is_subclass = isinstance(loss, keras.Loss) and type(loss).__name__ != name
    usual = {} if is_subclass else getattr(keras.losses, name)().get_config()
    config = {k: v for k, v in known.config.items() if k != "fn"} | changes
    kind = type(loss).__name__ if is_subclass else f"keras.losses.{name}"
    return _call(kind, config, {k: v for k, v in usual.items() if k not in changes})


def _optimizer(model: keras.Model, old: str, rate: float | None) -> str:
    """A new one, since an optimizer that has been used takes no other weights."""
    optimizer = optimizers.inner(model.optimizer)
    kind, config = type(optimizer), compat.optimizer_config(optimizer)
    schedule, remark = optimizers.schedule_of(optimizer), ""
    if rate or schedule is None:
        config = {
            "learning_rate": rate or float(f"{float(optimizer.learning_rate):.6g}"),
            **config,
        }
    elif type(schedule).__module__.startswith("keras."):
        options = {k: v for k, v in schedule.get_config().items() if k != "name"}
        name = f"keras.optimizers.schedules.{type(schedule).__name__}"
        config = {"learning_rate": _Code(_call(name, options, {})), **config}
    else:
        remark = "  # Add your schedule."
    if getattr(keras.optimizers, kind.__name__, None) is not kind:
        own = f"{old}.optimizer" + ".inner_optimizer" * (
            optimizer is not model.optimizer
        )
        return _call(f"type({own})", config, {}) + remark
    usual = compat.optimizer_config(kind())
    return _call(f"keras.optimizers.{kind.__name__}", config, usual) + remark


class _Code(str):
    """Stands in a line as it is."""

    __repr__ = str.__str__


def recompile(
    case: Evidence,
    loss: str | None = None,
    *,
    old: str = "model",
    rate: float | None = None,
    loss_weights: Any = None,
) -> str:
    """Compiles `model` like the model named `old`, but for what is given."""
    model = case.model
    if getattr(model, "optimizer", None) is None:
        return ""
    given = compat.compile_arguments(model)
    optimizer, remark = _code_and_remark(_optimizer(model, old, rate))
    arguments = [optimizer, loss or f"{old}.loss"]
    options = {name: given.get(name) for name in ("metrics", "weighted_metrics")}
    if not _is_plain(options) and _can_load(options):
        load = "keras.saving.deserialize_keras_object"
        options = {
            name: _Code(f"{load}({old}.get_compile_config()[{name!r}])")
            for name, metrics in options.items()
            if metrics is not None
        }
    elif not _is_plain(options):
        options, remark = {}, f"{remark} Add your metrics.".strip()
    options["loss_weights"] = loss_weights or given.get("loss_weights")
    arguments += [f"{k}={_untracked(v)!r}" for k, v in options.items() if v is not None]
    return f"model.compile({', '.join(arguments)})" + (remark and f"  # {remark}")


def _untracked(value: Any) -> Any:
    """With plain lists and dicts in place of Keras's and TensorFlow's."""
    if isinstance(value, Mapping):
        return {key: _untracked(item) for key, item in value.items()}
    return list(map(_untracked, value)) if isinstance(value, list | tuple) else value


def _can_stack(case: Evidence) -> bool:
    """Whether the model takes one array as it is, gives one, and trains as any does."""
    is_single = not tree.is_nested(case.data.inputs) and len(case.outputs) <= 1
    is_own = tasks.has_own_training(case.model) or tasks.is_task(case.model)
    return is_single and not is_own


def _stacked(stages: str, compiling: str) -> str:
    return join("old = model", f"model = keras.Sequential([{stages}])", compiling)


def in_front(case: Evidence, layer: str) -> str | None:
    """Puts a layer before the model."""
    if not _can_stack(case):
        return None
    shape = getattr(case.model, "input_shape", None) or case.data.inputs.shape
    stages = f"keras.Input({tuple(shape[1:])}), {layer}, old"
    return _stacked(stages, recompile(case, old="old"))


def behind(case: Evidence, layer: str, loss: str | None, weight: float) -> str | None:
    """Puts a layer after a subclassed model that takes numbers."""
    x = case.data.inputs
    # A dataset's other batches may have other lengths.
    if not (_can_stack(case) and case.data.is_arrays and x.dtype.kind in "fiu"):
        return None
    dtype = "" if x.dtype.kind == "f" else f", dtype={x.dtype.name!r}"
    stages = f"keras.Input({x.shape[1:]}{dtype}), old, {layer}"
    return _stacked(stages, recompile(case, loss, old="old", loss_weights=weight))


def losses_with(case: Evidence, output: Output, loss: str) -> str:
    """The `loss` argument, in which this output has the code `loss`."""
    given = case.model.loss
    if output.is_alone:
        return loss
    if isinstance(given, dict):
        return f"{{**model.loss, {_key(case, output)!r}: {loss}}}"
    others = [
        "model.loss" + f"[{one.index}]" * tree.is_nested(given) for one in case.outputs
    ]
    others[output.index] = loss
    return f"[{', '.join(others)}]"


def _changed(name: str, data: Data, x: str, y: str) -> str | None:
    is_pair = data.ordered.labels is not None
    if data.is_arrays and data.is_tuple:
        x, y = x.format(f"{name}[0]"), y.format(f"{name}[1]")
        rest = f"{y}, *{name}[2:]" if is_pair else f"*{name}[1:]"
        return f"{name} = ({x}, {rest})"
    if data.is_arrays:
        return f"{name} = {x.format(name)}"
    if not data.is_mappable or data.is_files or not tensorflow_glue.is_backend():
        return None
    x, y = (
        x.format('keras.ops.cast(x, "float32")' if x != "{0}" else "x"),
        y.format("y"),
    )
    function = f"x, y, *rest: ({x}, {y}, *rest)" if is_pair else f"x: {x}"
    return f"{name} = {name}.map(lambda {function})"


def change_data(
    case: Evidence, x: str = "{0}", y: str = "{0}", names: tuple[str, ...] = ()
) -> str | None:
    """Changes the inputs and the labels, for which `{0}` stands, if each is one array.

    By default that is done to `data`, and to any `validation_data`.
    """
    sets = {"data": case.data, "validation_data": case.validation}
    statements = []
    for name, data in sets.items():
        if data is not None and (name in names or not names):
            changed = [
                data.ordered[i] for i, code in enumerate((x, y)) if code != "{0}"
            ]
            if any(map(tree.is_nested, changed)):
                return None
            statements.append(_changed(name, data, x, y))
    return None if None in statements else join(*statements)


def rounded(values: Any) -> Any:
    """A number, or a list of several, to four digits."""
    numbers = [float(f"{value:.4g}") for value in np.ravel(values)]
    return numbers if len(numbers) > 1 else numbers[0]


def affine(scale: float, offset: float) -> str:
    """The template for `change_data` that scales and shifts."""
    shift = f" {'+' if offset > 0 else '-'} {abs(offset):.4g}" if offset else ""
    return ("{0}" + f" * {rounded(scale)}" * (scale != 1)) + shift


def resplit(case: Evidence) -> str | None:
    """Splits the distinct examples at random into `data` and `validation_data`."""
    data, held_out = case.data, case.validation
    if held_out is None or tree.is_nested(data.ordered.inputs):
        return None
    if data.is_arrays and held_out.is_arrays and data.is_tuple:
        if tree.is_nested(data.ordered.labels):
            return None
        axis = ", axis=0" if data.ordered.inputs.dtype != object else ""
        cast = '.astype("float32")' * data.has_frames
        return join(
            f"pool = [np.concatenate(two){cast} for two in zip(data, validation_data)]",
            f"rows = np.random.permutation(np.unique(pool[0], True{axis})[1])",
            "validation_data = tuple(part[rows[: len(rows) // 5]] for part in pool)",
            "data = tuple(part[rows[len(rows) // 5 :]] for part in pool)",
            # A step that was traced for pandas fails on arrays.
            recompile(case) if data.has_frames else "",
        )
    return None


def split_dataset(case: Evidence, pool: str) -> str | None:
    """The same for datasets that fit into memory. `pool` has each example once."""
    sets = (case.data, case.validation)
    if not all(one and one.is_mappable and one.is_whole for one in sets):
        return None
    split = f"keras.utils.split_dataset({pool}.unbatch(), 0.8, shuffle=True)"
    each = f"part.shuffle({case.data.count}).batch({case.batch_size})"
    return f"data, validation_data = ({each} for part in {split})"


def loss_weights_with(case: Evidence, output: Output, weight: float) -> Any:
    """The `loss_weights` argument, in which this output of several has `weight`."""
    model, weights = case.model, []
    given = compat.compile_arguments(model).get("loss_weights")
    for one in case.outputs:
        old = model_outputs.pick(given, model, one.index, one.path)
        weights.append(weight if one is output else old or 1.0)
    if not isinstance(model.loss, dict) and not isinstance(case.measured.outputs, dict):
        return weights
    return {_key(case, one): w for one, w in zip(case.outputs, weights, strict=True)}


def _key(case: Evidence, output: Output) -> Any:
    """What stands for an output in a dict of losses."""
    is_by_path = isinstance(case.measured.outputs, dict)
    return output.path[0] if is_by_path else case.model.output_names[output.index]
