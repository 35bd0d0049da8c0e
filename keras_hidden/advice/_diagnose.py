"""Measures a model, and names its problems."""

from typing import Any

import keras

from keras_hidden._core import checks
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import length
from keras_hidden._core.model import signals, walk
from keras_hidden.advice import _history_checks, _output_checks, _signal_checks
from keras_hidden.advice._evidence import Data, Evidence
from keras_hidden.advice._report import Report

_MOST_PROBED = 256


def _skipped(case: Evidence, curves: Any) -> list[str]:
    has_loss = getattr(case.model, "loss", None) is not None
    is_few = length(case.data.inputs) < _output_checks.FEWEST_PREDICTIONS
    is_short = curves is None or len(curves[0]) < _history_checks.FEWEST_EPOCHS
    lacks_classes, lacks_labels = case.class_masses is None, case.reading is None
    lacks_validation = is_short or curves[1] is None
    reasons = {
        "unstable_loss needs a compiled model.": not has_loss,
        "class_imbalance needs one class output and shuffled labels.": lacks_classes,
        "overconfident needs one class output and 50 labels.": lacks_labels or is_few,
        "slow_learning needs a `history` of 3 epochs.": is_short,
        "overfitting and too_little_data need a validation history.": lacks_validation,
    }
    for row in _signal_checks.off_scale(case):
        reason = (
            f"unscaled_input cannot know what the frozen {row.name} expects. Its "
            f"inputs have a size of {row.received and row.received.size:.3g}; see "
            "that you call its `preprocess_input`."
        )
        reasons[reason] = not row.layer.trainable
    return [reason for reason, holds in reasons.items() if holds]


def diagnose(
    model: keras.Model,
    data: Any,
    history: Any = None,
    *,
    batch_size: int | None = None,
    samples: int | None = None,
) -> Report:
    """Looks for what keeps a model from learning, and says how to mend each finding.

    It changes no weight, statistic or seed. A model that has no weights yet is built.

    Args:
        model: Any Keras model. If it is compiled, its loss is checked too.
        data: In any form that `fit` takes, best with labels. Overconfidence shows on
            held-out data only, and `too_little_data` counts what you pass here.
        history: What `fit` returned, or its `.history`.
        batch_size: The one that you train with. By default the dataset's, or for arrays
            32, as in `fit`.
        samples: The examples to measure the layers on; by default 16 to 256, by size.

    Returns:
        A report with `.findings`, `.layers`, `.table()` and `.plot()`, to be printed.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        >>> report = kh.diagnose(model, np.array([[3000.0, 2], [5000.0, 4]]))
        >>> [finding.problem for finding in report.findings]
        ['unscaled_input']
    """
    walk.check_model(model)
    curves = None if history is None else _history_checks.read(history)
    if batch_size is not None:
        batch_size = checks.batch_size(batch_size)
    if samples is not None:
        samples = checks.integer("samples", samples, 2, checks.MOST_EXAMPLES)
    read = Data.read(data, model)
    available = length(read.inputs)
    wanted = samples or min(_MOST_PROBED, sampling.default_count(read.inputs))
    probed = min(walk.fixed_batch_size(model) or wanted, available)
    if available > 1:
        sampling.check_varies(read.inputs)
    measured = signals.measure(model, read.first(probed))
    batch_size = batch_size or read.batch_size or min(32, available)
    case = Evidence(model, read, measured, batch_size, probed)

    findings = _signal_checks.findings(case)
    is_broken = any(finding.problem == "non_finite" for finding in findings)
    findings += _output_checks.unstable_loss(case)
    if not is_broken:
        findings += _output_checks.class_imbalance(case)
        findings += _output_checks.overconfident(case)
        findings += _history_checks.findings(case, *curves) if curves else []
    return Report(findings, measured.layers, _skipped(case, curves))
