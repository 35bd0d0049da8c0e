"""Whether a regression's targets are on the scale of the model's outputs."""

from collections.abc import Iterator

import numpy as np

from keras_hidden._core import compat
from keras_hidden._core.model import walk
from keras_hidden.advice import _endings, _lines
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import Output
from keras_hidden.advice._report import Finding

# A model that has failed to learn its targets is suspected sooner than a new one.
_LARGE, _LARGE_IF_FAILED, _SMALL = 100, 10, 0.01
_PROPORTIONAL = (
    "MeanAbsolutePercentageError",
    "MeanSquaredLogarithmicError",
    "Poisson",
)


def _moments(output: Output) -> tuple[np.ndarray, np.ndarray]:
    """The targets' mean and standard deviation; by column if those are few."""
    units = output.values.shape[-1] if output.values.ndim == 2 else 1
    labels = output.all_labels[:4096].astype("float64")
    columns = labels.reshape(-1, units if units <= 8 else 1)
    return columns.mean(0), np.where(np.ptp(columns, axis=0), columns.std(0), 1)


def _weight(output: Output, deviation: np.ndarray) -> float:
    """What gives the loss the size that it would have on standardized targets."""
    if output.known and output.known.class_name in _PROPORTIONAL:
        return 1
    labels = output.all_labels[:64]
    exact = labels.reshape(-1, *output.values.shape[1:])
    loss = output.loss_on(labels, exact + deviation) - output.loss_on(labels, exact)
    return float(f"{1 / loss:.3g}") if loss > 0 else 1


def _rescaled(case: Evidence, output: Output, loss: str | None = None) -> str | None:
    """Has the model give standardized values, and scale them to the targets itself."""
    mean, deviation = _moments(output)
    layer = (
        f"keras.layers.Rescaling({_lines.rounded(deviation)}, {_lines.rounded(mean)}"
    )
    weight = (
        float(f"{deviation.mean() ** -2:.3g}") if loss else _weight(output, deviation)
    )
    if output.is_alone and not walk.has_graph(case.model):
        return _lines.behind(case, f"{layer})", loss, weight)
    if output.is_alone:
        tensor = f"{layer})(old.outputs[0])"
        return _endings.with_output(case, output, tensor, loss, loss_weights=weight)
    if not walk.has_graph(case.model) or loss:
        return None
    # The new layer takes over the name by which labels and losses are matched.
    name = case.model.output_names[output.index]
    scaled = f"{layer}, name={name!r})(y) if y is old.outputs[{output.index}] else y"
    outputs = f"keras.tree.map_structure(lambda y: {scaled}, old.output)"
    weights = _lines.loss_weights_with(case, output, weight)
    return _lines.join(
        "old = model",
        f"old.get_layer({name!r}).name += '_standardized'",
        f"model = keras.Model(old.input, {outputs})",
        _lines.recompile(case, old="old", loss_weights=weights),
    )


def ending_for(case: Evidence, output: Output, loss: str | None = None) -> str | None:
    """Ends the model so that it can give any target, at the targets' scale."""
    last = _endings.last_layer(case, output)
    linear = _endings.set_activation(case, last, "linear")
    is_large = np.hypot(*_moments(output)).max() > _LARGE_IF_FAILED
    if linear and is_large and (rescaled := _rescaled(case, output, loss)):
        return _lines.join(linear, rescaled)
    return _endings.with_activation(case, output, "linear", loss)


def _is_regression(output: Output) -> bool:
    if not (output.is_compared and output.has_label_per_value):
        return False
    if output.known is None:
        is_open = output.ending.name in ("linear", "relu", "softplus")
        return is_open and len(np.unique(output.all_labels[:256])) > 20
    return output.family == "regression"


def unscaled_target(case: Evidence) -> Iterator[Finding]:
    for output in filter(_is_regression, case.outputs):
        mean, deviation = _moments(output)
        size = np.hypot(mean, deviation).max()
        if deviation.min() >= _SMALL and size <= _LARGE_IF_FAILED:
            continue
        values = output.values.astype("float64").reshape(-1, len(mean))
        is_small = deviation.min() < _SMALL and size <= _LARGE_IF_FAILED
        if case.has_own_fit:
            skills = [one.skill for one in case.in_training]
            # Large targets of one output drown the losses of the others.
            drowns = size > _LARGE and min(skills) < 0.2 and _is_unweighted(case)
            is_learned = skills[output.index] > 0.2 and not drowns
            if is_learned or _is_scaled(case, output, size, is_small):
                continue
        elif is_small:
            if (abs(values - mean).mean(0) < 10 * deviation).all():
                continue
        else:
            limit = _LARGE_IF_FAILED if case.was_fitted else _LARGE
            if size < limit or abs(values).max() > size / 20:
                continue
        column = int(
            deviation.argmin() if is_small else np.hypot(mean, deviation).argmax()
        )
        message = (
            f"{output.title}The targets have a mean of {mean[column]:.3g} and a "
            f"standard deviation of {deviation[column]:.3g}, but initializers and "
            "learning rates suit outputs of about 0 and 1."
        )
        if rescaled := _rescaled(case, output):
            message += (
                " The fix has the model scale its outputs up or down, so predictions "
                "keep the targets' units."
            )
        by_hand = "Standardize the targets, and scale the predictions back."
        fix = _lines.join(rescaled, _lines.reset(case), by_hand=by_hand)
        numbers = {"mean": mean[column], "deviation": deviation[column]}
        yield case.finding("unscaled_target", message, fix, **numbers)


def _is_unweighted(case: Evidence) -> bool:
    return not compat.compile_arguments(case.model).get("loss_weights")


def _is_scaled(case: Evidence, output: Output, size: float, is_small: bool) -> bool:
    """Whether what follows the last kernel brings the outputs to the targets' scale."""
    if not case.kernels or not output.is_alone:
        return False
    ratio = case.measured.layers[-1].output.size / (case.kernels[-1].output.size or 1)
    return ratio < 0.1 if is_small else ratio > max(3, size / 100)
