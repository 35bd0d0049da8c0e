"""Finds labels that the model can read off its inputs."""

from collections.abc import Iterator

import numpy as np
from keras import layers, tree

from keras_hidden.advice import _lines, _scores
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import Output, ids_of
from keras_hidden.advice._report import Finding

_FEWEST_ROWS, _MOST_COLUMNS = 50, 5000


def _explained(
    table: np.ndarray, output: Output, labels: np.ndarray
) -> np.ndarray | None:
    """For each column, how nearly it is the label in another form, from 0 to 1."""
    table = table - table.mean(0)
    total = np.where(table.any(0), (table**2).sum(0), np.inf)
    if output.class_ids is not None:
        ids = np.unique(ids_of(labels), return_inverse=True)[1]
        counts = np.bincount(ids)
        if not 1 < len(counts) <= len(ids) // 10 or np.sort(counts)[-2] < 10:
            return None
        sums = np.zeros((len(counts), table.shape[1]))
        np.add.at(sums, ids, table)
        shares = (sums**2 / counts[:, None]).sum(0) / total
        if len(counts) == 2:
            # A column that is filled in for one class only gives it away too.
            for value in (0, 1):
                is_filled = table != np.median(table[ids == value], 0)
                is_exact = (is_filled == (ids != value)[:, None]).mean(0)
                shares[1 - is_exact < 0.02 * counts.min() / len(ids)] = 1
        return shares
    if labels[0].size > 1 or labels.std() == 0:
        return None
    target = labels.ravel() - labels.mean()
    shares = (target @ table) ** 2 / (total * (target @ target))
    # If no other column tells anything, the task is a made-up one about that column.
    if np.sort(shares)[-2] * len(target) < 16:
        return None
    # A measurement may well explain most of a target, so ask for ten times more.
    return 1 - 10 * (1 - shares)


def _blanking(case: Evidence, inputs: np.ndarray, column: int) -> str | None:
    if inputs.ndim != 2:
        return None
    others = f"(np.arange({inputs.shape[1]}) != {column}).astype('float32')"
    return _lines.change_data(case, x="{0} * " + others)


def label_among_features(case: Evidence) -> Iterator[Finding]:
    for inputs in tree.flatten(case.data.inputs):
        is_table = inputs.ndim in (2, 3) and 1 < inputs[0].size <= _MOST_COLUMNS
        if (
            not is_table
            or inputs.dtype.kind not in "biuf"
            or len(inputs) < _FEWEST_ROWS
        ):
            continue
        table = inputs.reshape(len(inputs), -1).astype("float64")
        for output in (one for one in case.outputs if one.all_labels is not None):
            labels = output.part_of(case.data.labels).astype("float64")
            if (shares := _explained(table, output, labels)) is None:
                continue
            column, runner_up = int(shares.argmax()), np.sort(shares)[-2]
            is_copy = np.allclose(
                table[:, column], labels.reshape(len(labels), -1)[:, 0]
            )
            # Where several columns tell the label, the task is just easy.
            if is_copy or shares[column] > max(0.95, 1 - (1 - runner_up) / 4):
                place = case.data.column(column)
                if inputs.ndim == 3:
                    place = "step {}, feature {}".format(
                        *divmod(column, inputs.shape[2])
                    )
                message = (
                    f"{output.title}The label can be read off {place} of the inputs. "
                    "Unless that is known before the label is, the model learns "
                    "nothing that it can use."
                )
                blanking = _blanking(case, inputs, column)
                by_hand = "Leave it out of the inputs."
                fix = _lines.join(blanking, _lines.reset(case), by_hand=by_hand)
                yield case.finding("leakage", message, fix, column=column)
                return


def sees_its_tokens(case: Evidence) -> Iterator[Finding]:
    """A language model whose labels are not shifted, or that can look ahead."""
    output, rows = case.outputs[0], case.measured.layers
    labels = output.part_of(case.data.labels)
    if not output.takes_ids or output.values.ndim != 3 or labels is None:
        return
    labels, leaves = labels.reshape(len(labels), -1), tree.flatten(case.data.inputs)
    for index, tokens in enumerate(leaves):
        if tokens.shape != labels.shape or tokens.shape[1] < 4:
            continue
        has_bottleneck = any(isinstance(row.layer, layers.RepeatVector) for row in rows)
        if np.array_equal(tokens, labels) and not has_bottleneck and len(leaves) == 1:
            message = (
                "Each label is the input token at its own place, so the model copies."
            )
            library = "np" if case.data.is_arrays else "keras.ops"
            shifted = library + ".pad({0}, [(0, 0), (1, 0)])[:, :-1]"
            fix = _lines.join(
                _lines.change_data(case, x=shifted),
                _lines.reset(case),
                by_hand="Shift the labels by one place against the inputs.",
            )
            yield case.finding("leakage", message, fix, shift=0)
        elif np.array_equal(tokens[:, 1:], labels[:, :-1]) and _looks_ahead(
            case, index
        ):
            message = (
                "Each label is the next input token, and the predictions depend on "
                "later tokens, so the model can read its answers."
            )
            fix = "# Use `use_causal_mask=True` or causal padding, no Bidirectional."
            yield case.finding("leakage", message, fix, shift=1)


def _looks_ahead(case: Evidence, index: int) -> bool:
    inputs = case.data.first(min(case.probed, 4)).inputs
    leaves = [array.copy() for array in tree.flatten(inputs)]
    # The second token becomes another one, which the first output must not notice.
    tokens, known = leaves[index], np.unique(leaves[index])[-2:]
    tokens[:, 1] = np.where(tokens[:, 1] == known[-1], known[0], known[-1])
    before, after = (
        _scores.predict(case.model, one, case.probed)[0][0][:, 0].astype("float32")
        for one in (inputs, tree.pack_sequence_as(inputs, leaves))
    )
    return not np.allclose(before, after, rtol=1e-4, atol=1e-6 * abs(before).max())
