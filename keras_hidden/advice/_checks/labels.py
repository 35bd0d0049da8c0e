"""The order of the labels, and the balance of their classes."""

from collections.abc import Iterator

import numpy as np
from keras import tree

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data.labels import are_ids
from keras_hidden._core.data.source import length, rows_of
from keras_hidden.advice import _lines, _scores
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import Output, ids_of
from keras_hidden.advice._report import Finding

_IMBALANCE, _MIXED, _WINDOW = 10, 0.7, 32


def _shuffling(case: Evidence) -> str:
    rows = f"rows = np.random.permutation({case.data.count})"
    return _lines.join(rows, _lines.taking("data"), _lines.reset(case))


def _mixing(ids: np.ndarray) -> float:
    """How often near rows differ in class, against how often any two rows do."""
    shares = np.unique(ids, return_counts=True)[1] / len(ids)
    by_chance = 1 - shares @ shares
    if len(ids) < 2 * _WINDOW or len(ids) * by_chance < 10:
        return 1
    gaps = range(1, min(_WINDOW, len(ids) // 8), 3)
    return float(
        np.mean([np.mean(ids[gap:] != ids[:-gap]) for gap in gaps]) / by_chance
    )


def _sorted_batches(case: Evidence, ids: np.ndarray) -> Iterator[Finding]:
    data = case.data
    is_one_class = not data.is_whole and np.ptp(ids) == 0
    mixing = 0 if is_one_class else _mixing(ids)
    # Held-out data may be in any order.
    is_for_testing = not len(case.history.loss) and case.skill > 0.5
    if mixing < _MIXED and not is_for_testing:
        size = data.batch_size or case.batch_size
        batches = np.array_split(ids, max(1, len(ids) // size))
        classes = np.mean([len(np.unique(batch)) for batch in batches])
        message = (
            f"The labels come sorted: a batch holds {classes:.2g} classes on average, "
            "so each step undoes what the others have learned. `fit` does not shuffle "
            "the examples of a dataset, and a `shuffle` needs a buffer as large as the "
            "data."
        )
        shuffling = (
            f"data = data.unbatch().shuffle({data.count or 100_000}).batch({size})"
        )
        by_hand = "Shuffle all examples before they are put into batches."
        fix = _lines.join(shuffling if data.is_mappable else None, by_hand=by_hand)
        yield case.finding("sorted_labels", message, fix, mixing=mixing)


def _is_held_out_tail(case: Evidence, output: Output) -> bool:
    """Whether the last rows are guessed worse than by chance, and the others well."""
    if case.validation or not len(case.history.validation_loss) or not case.has_own_fit:
        return False
    count = length(case.data.ordered)
    rows = np.random.default_rng(0).permutation(count // 10) + count - count // 10
    tail = case.score(rows_of(case.data.ordered, rows))[output.index].loss
    return tail > max(
        case.in_training[output.index].guessing, 3 * case.history.loss[-1]
    )


def _favours_last_class(case: Evidence, output: Output, ids: np.ndarray) -> bool:
    """As a model does after an epoch in order, with `shuffle=False`."""
    if not case.has_own_fit or output.reading is None:
        return False
    score = case.in_training[output.index]
    predicted = _scores.probabilities(score).argmax(1)
    share, true = np.mean(predicted == ids[-1]), np.mean(ids == ids[-1])
    recalled = np.mean(predicted[ids_of(score.labels) == ids[-1]] == ids[-1])
    has_forgotten = len(case.history.loss) and (
        score.loss > 1.5 * case.history.loss[-1] + 0.1 * score.guessing
    )
    return bool(has_forgotten or (recalled > 0.9 and share > true + max(0.1, true / 2)))


def _has_new_classes(head: np.ndarray, tail: np.ndarray) -> bool:
    """Whether much of the tail is of classes that the head has hardly any of."""
    size = max(head.max(), tail.max()) + 1
    before, after = (np.bincount(ids, minlength=size) for ids in (head, tail))
    is_new = (after >= 10) & (before / len(head) < 0.1 * after / len(tail))
    return after[is_new].sum() > 0.1 * len(tail)


def _sorted_arrays(
    case: Evidence, output: Output, ids: np.ndarray
) -> Iterator[Finding]:
    mixing, start = _mixing(ids), case.validation_start
    if len(ids) != case.data.count or ids.min() < 0:
        return
    if mixing >= _MIXED and not (start and _has_new_classes(ids[:start], ids[start:])):
        return
    if case.validation_start or _is_held_out_tail(case, output):
        message = (
            "The labels are sorted, all or some, and `validation_split` takes the last "
            "rows before any shuffling. So training and validation have different "
            "classes."
        )
    elif _favours_last_class(case, output, ids):
        message = (
            "The labels are sorted, and the model has forgotten the first classes for "
            "the last, as after a `fit` with `shuffle=False`."
        )
    else:
        case.skipped.append(
            "sorted_labels: the arrays are sorted by class. Shuffle them if you use "
            "`validation_split` or `shuffle=False`."
        )
        return
    fix = _shuffling(case)
    yield case.finding("sorted_labels", message, fix, mixing=mixing)


def _other_classes(
    case: Evidence, output: Output, ids: np.ndarray
) -> Iterator[Finding]:
    held_out = case.validation
    labels = output.part_of(held_out.all_labels) if held_out else None
    if (
        held_out is None
        or labels is None
        or labels.shape[1:] != output.all_labels.shape[1:]
    ):
        return
    others = ids_of(labels)
    unseen = np.mean(~np.isin(others, ids)) if case.data.is_whole else 0
    shares = np.unique(ids[~np.isin(ids, others)], return_counts=True)[1] / len(ids)
    # A small set lacks rare classes by chance.
    untested = shares[shares * len(others) > 8].sum() if held_out.is_whole else 0
    is_by_chance = np.mean(np.unique(ids, return_counts=True)[1] == 1) > 0.1
    if (unseen > 0.1 and not is_by_chance) or untested > 0.2:
        message = (
            f"{unseen:.0%} of `validation_data` is of classes that `data` lacks, and "
            f"{untested:.0%} of `data` of classes that `validation_data` lacks. That "
            "happens when sorted examples are split without shuffling."
        )
        pool = "data.concatenate(validation_data)"
        fix = _lines.join(
            _lines.resplit(case) or _lines.split_dataset(case, pool),
            _lines.reset(case),
            by_hand="Shuffle the examples, and split them again.",
        )
        yield case.finding(
            "sorted_labels", message, fix, unseen=unseen, untested=untested
        )


def _sorted_targets(case: Evidence, output: Output) -> Iterator[Finding]:
    labels = output.all_labels
    if output.family != "regression" or labels is None or labels[0].size != 1:
        return
    steps = np.diff(labels.ravel().astype("float64"))
    is_sorted = len(steps) > _WINDOW and ((steps >= 0).all() or (steps <= 0).all())
    if is_sorted and case.validation_start:
        message = (
            "The targets are sorted, and `validation_split` takes the last rows before "
            "any shuffling. So it holds out a range that training never sees."
        )
        fix = _shuffling(case)
        yield case.finding("sorted_labels", message, fix, mixing=0)


def sorted_labels(case: Evidence) -> Iterator[Finding]:
    for output in case.outputs:
        found = list(_sorted_targets(case, output))
        if (ids := output.class_ids) is not None:
            found = list(_other_classes(case, output, ids))
            if not found and case.data.is_arrays:
                found = list(_sorted_arrays(case, output, ids))
            elif not found:
                found = list(_sorted_batches(case, ids))
        if found:
            yield from found
            return


def _rebalancing(case: Evidence, output: Output, masses: np.ndarray) -> str:
    data, x = case.data, case.data.raw_inputs
    mean = masses[masses > 0].mean()
    weights = [float(f"{mean / (mass or mean):.3g}") for mass in masses]
    # With a weight for the classes that the sample did not have, too.
    weights += [1.0] * (output.values.shape[1] - len(weights))
    if tree.is_nested(data.labels):
        return f"# Give that output sample weights, by class: {weights}."
    is_hot = not are_ids(data.labels.shape[1:])
    if data.is_arrays:
        ids = "np.argmax(data[1], 1)" if is_hot else "np.ravel(data[1]).astype(int)"
        remark = "Give `fit` the third part as `sample_weight`."
        return f"data = (*data[:2], np.take({weights}, {ids}))  # {remark}"
    if data.is_files:
        is_first = checks.data_format(None) == "channels_first"
        size = x.shape[2:] if is_first else x.shape[1:3]
        options = f"shuffle=True, class_weight={dict(enumerate(weights))}"
        return f"data = kh.augment.Resize({size}).stream(data, {options})"
    if data.is_mappable and tensorflow_glue.is_backend():
        as_ids = 'keras.ops.cast(keras.ops.ravel(y), "int32")'
        ids = "keras.ops.argmax(y, 1)" if is_hot else as_ids
        each = f"keras.ops.take({weights}, {ids})"
        return f"data = data.map(lambda x, y, *_: (x, y, {each}))"
    return f"model.fit(data, class_weight={dict(enumerate(weights))})"


def _finds_rare_class(case: Evidence, output: Output, rare: int) -> bool:
    if not case.has_own_fit:
        return False
    score = case.in_training[output.index]
    predicted = _scores.probabilities(score).argmax(1)[ids_of(score.labels) == rare]
    return len(predicted) >= 5 and np.mean(predicted == rare) > 0.8


def class_imbalance(case: Evidence) -> Iterator[Finding]:
    weights = case.data.weights
    judged = [one for one in case.outputs if one.class_ids is not None]
    if not judged:
        case.skipped.append("class_imbalance needs one class for each example.")
    for output in judged:
        ids = output.class_ids
        # A focal loss is itself an answer to imbalance.
        is_answered = output.known is not None and "Focal" in output.known.class_name
        if ids is None or ids.min() < 0 or not weights.any() or is_answered:
            continue
        masses = np.bincount(ids, weights / weights.mean())
        present = np.flatnonzero(masses)
        rare = present[masses[present].argmin()]
        most, fewest = masses.max(), masses[rare]
        # With room for the noise of a small sample.
        are_rare = most >= _IMBALANCE * (masses + np.sqrt(masses))[present]
        # One rare class among many even ones is usual, and words are never balanced.
        is_uneven = are_rare.any() and (
            are_rare.mean() > 0.3 or most > masses.sum() / 2
        )
        is_uneven = is_uneven and len(present) <= 20 + len(ids) / 200
        if is_uneven and not _finds_rare_class(case, output, rare):
            message = (
                f"{output.title}Class {masses.argmax()} is {most / fewest:.0f} times "
                f"as common as class {rare}, so accuracy will hide that the rare one "
                "is missed. Judge by recall or average precision too."
            )
            fix = _rebalancing(case, output, masses)
            yield case.finding("class_imbalance", message, fix, ratio=most / fewest)
