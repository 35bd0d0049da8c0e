"""Measures a model, and names its problems."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import keras

from keras_hidden._core import checks as arguments
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import length
from keras_hidden._core.model import probe, walk
from keras_hidden.advice import _checks, _parts
from keras_hidden.advice._checks import non_finite
from keras_hidden.advice._data import Data, check_class_weight
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._history import History
from keras_hidden.advice._report import Finding, Report

OwnCheck: TypeAlias = Callable[[Any, Any, Report], Finding | Iterable[Finding] | None]


def _own_checks(value: Any) -> list[OwnCheck]:
    found = list(value) if isinstance(value, list | tuple) else [value]
    if value is not None and not all(map(callable, found)):
        rule = "a list of functions of `(model, sample, report)`"
        raise arguments.invalid("checks", rule, value)
    return [] if value is None else found


def _run_own(check: OwnCheck, model: keras.Model, data: Data, report: Report) -> None:
    result: Any = check(model, data.sample[:2], report)
    is_several = isinstance(result, Iterable) and not isinstance(result, str)
    found = list(result) if is_several else [] if result is None else [result]
    if not all(isinstance(one, Finding) for one in found):
        name = getattr(check, "__name__", check)
        raise TypeError(
            "Each of `checks` must return a `kh.advice.Finding`, a list of them, or "
            f"`None`. Received from {name!r}: {result!r}"
        )
    report.findings.extend(found)


def _has_trained(model: keras.Model, history: History) -> bool:
    optimizers = (x for x in vars(model).values() if isinstance(x, keras.Optimizer))
    has_stepped = any(int(optimizer.iterations.numpy()) for optimizer in optimizers)
    return has_stepped or len(history.loss) > 0


def diagnose(
    model: keras.Model,
    data: Any,
    history: Any = None,
    *,
    validation_data: Any = None,
    class_weight: Mapping[int, float] | None = None,
    batch_size: int | None = None,
    samples: int | None = None,
    checks: Sequence[OwnCheck] | None = None,
    verbose: int = 1,
) -> Report:
    """Looks for what keeps a model from learning, and suggests a fix for each finding.

    It looks at the data, the loss, the layers, the learning rate and the curves. It
    changes no weight, statistic or seed: trial steps are taken on a copy. A model that
    has no weights yet is built.

    Args:
        model: Any Keras model, best compiled. Of one without a `call` method, such as
            a GAN or a VAE, the models in it are checked.
        data: The training data, in any form that `fit` takes.
        history: What `fit` returned, or its `.history`.
        validation_data: As for `fit`. Leaked rows and overconfidence show on it.
        class_weight: As for `fit`.
        batch_size: The one that you train with. By default the dataset's, or for arrays
            32, as in `fit`.
        samples: The examples to measure the layers on; by default up to 256, by size.
        checks: Your own: functions of `(model, sample, report)` that return a
            `kh.advice.Finding`, a list of them, or `None`. `sample` is `(x, y)`, random
            examples as NumPy arrays, and `report` has all that was found before.
        verbose: 1 shows a progress bar, 0 does not.

    Returns:
        A report with `.findings`, `.layers`, `.table()` and `.plot()`, to be printed.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        >>> x = np.array([[3000.0, 2], [5000.0, 4]])
        >>> [finding.problem for finding in kh.diagnose(model, x, verbose=0).findings]
        ['unscaled_input']
    """
    walk.check_model(model)
    curves, own_checks = History.read(history), _own_checks(checks)
    if batch_size is not None:
        batch_size = arguments.batch_size(batch_size)
    if samples is not None:
        samples = arguments.integer("samples", samples, 2, arguments.MOST_EXAMPLES)
    steps, verbose = len(_checks.CHECKS) + 2, arguments.verbose(verbose)
    progress = keras.utils.Progbar(steps, verbose=verbose, unit_name="check")
    read, held_out = Data.read(data, model, check_class_weight(class_weight)), None
    if isinstance(validation_data, list) and len(validation_data) in (2, 3):
        validation_data = tuple(validation_data)  # As in `fit`.
    if validation_data is not None:
        held_out = Data.read(validation_data, model, name="validation_data")
    if (available := length(read.inputs)) > 1:
        sampling.check_varies(read.inputs)
    progress.add(1)
    batch_size = batch_size or read.batch_size or min(32, available)
    was_fitted = _has_trained(model, curves)
    case = Evidence(model, read, held_out, curves, batch_size, was_fitted, samples)
    # Ruined weights hide what ruined them, which a copy with new ones may show.
    if ruined := non_finite.ruined_layer(model):
        case = case.started_over or case
    if probe.has_call(model):
        table: Sequence[_checks.Check] = _checks.CHECKS
        if non_finite.copes_with_gaps(case):
            case.skipped.append(
                "All but the layers: the data has NaN, which the model takes."
            )
            table = _checks.OF_LAYERS
        found = _checks.run(case, table, lambda: progress.add(1))
        skipped = sorted(set(case.skipped), key=str.lower)
        report = Report(found, case.measured.layers, skipped)
    else:
        report = _parts.diagnose(case)
    progress.update(steps)
    report.findings[:] = non_finite.after_the_causes(case, ruined, report.findings)
    for check in own_checks:
        _run_own(check, model, read, report)
    return report
