"""The checks of what a trained model predicts."""

import math
from collections.abc import Iterator

import numpy as np

from keras_hidden._core.model import restart
from keras_hidden.advice import _scores
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._report import Finding
from keras_hidden.advice._scores import Score

_OVERCONFIDENCE, _FEWEST_PREDICTIONS = 0.1, 50


def stale_batch_statistics(case: Evidence) -> Iterator[Finding]:
    if not (case.training_norms and case.has_own_fit):
        return
    for by_batch, stored in zip(case.in_training, case.at_inference, strict=True):
        lost = by_batch.skill - stored.skill
        if by_batch.skill > 0.05 and lost > max(0.3 * by_batch.skill, 0.1):
            message = (
                f"{stored.output.title}On the training data the loss is "
                f"{by_batch.loss:.3g} with each batch's own statistics, but "
                f"{stored.loss:.3g} with those that batch normalization has stored, as "
                "at inference. They lag behind the weights. Run the fix after `fit`, "
                "or lower the layers' `momentum`."
            )
            samples = "" if case.data.count else ", samples=4096"
            fix = f"kh.prefit.batch_statistics(model, data{samples})"
            rows = [
                row for row in case.measured.layers if row.layer in case.training_norms
            ]
            numbers = {"training": by_batch.loss, "inference": stored.loss}
            yield case.finding("stale_batch_statistics", message, fix, rows, **numbers)
            return


def _confidence_and_hits(score: Score) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With the true classes, for each example, pixel or token that counts."""
    output, chances = score.output, _scores.probabilities(score)
    assert output.reading is not None
    labels = score.labels
    if labels.size != len(chances):
        labels = labels.argmax(output.reading.axis)
    ids = np.rint(labels.ravel().astype("float32"))
    counts = (
        (ids >= 0) & (ids < chances.shape[1]) & (ids != output.option("ignore_class"))
    )
    if score.weights is not None and score.weights.size == ids.size:
        counts &= score.weights.ravel() > 0
    return chances.max(1)[counts], (chances.argmax(1) == ids)[counts], ids[counts]


def overconfident(case: Evidence) -> Iterator[Finding]:
    held_out = case.validation or case.data
    judged = [one for one in case.outputs if one.reading is not None]
    if not judged or len(held_out.weights) < _FEWEST_PREDICTIONS or not case.is_sound:
        case.skipped.append(
            "overconfident needs 50 labels, and a softmax, a sigmoid or a stock loss."
        )
        return
    for output in judged:
        # The rest of the sample is worth its time only for a model that is confident.
        first = _scores.probabilities(Score(output, None, output.values))
        if first.max(1).mean() < 1 / first.shape[1] + _OVERCONFIDENCE:
            continue
        # Random weights may be sure, and right by luck.
        if case.kernels and restart.is_untrained(case.kernels[-1].layer):
            return
        score = (case.on_validation or case.at_inference)[output.index]
        if score.labels is None:
            continue
        confidences, hits, ids = _confidence_and_hits(score)
        if len(ids) < _FEWEST_PREDICTIONS:
            continue
        # The pixels of one image are not independent, so examples are counted.
        count, accuracy, confidence = len(score.values), hits.mean(), confidences.mean()
        majority = np.unique(ids, return_counts=True)[1].max() / len(ids)
        is_above_chance = accuracy > majority + 1.5 / math.sqrt(count)
        error = 3 * math.sqrt(accuracy * (1 - accuracy) / count)
        if is_above_chance and confidence - accuracy > max(_OVERCONFIDENCE, error):
            message = (
                f"{output.title}The model is {confidence:.0%} sure on average, but "
                f"right {accuracy:.0%} of the time. After training, the fix mends its "
                "probabilities and keeps its predicted classes."
            )
            name = "validation_data" if case.validation else "data"
            fix = f"model = kh.uncertainty.calibrate(model, {name})"
            numbers = {"confidence": confidence, "accuracy": accuracy}
            yield case.finding("overconfident", message, fix, **numbers)
