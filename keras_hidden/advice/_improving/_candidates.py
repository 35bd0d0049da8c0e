"""The techniques of the guideline that suit a model, each with a range of strengths."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from keras import layers

from keras_hidden.advice import _model_kinds
from keras_hidden.advice._improving._recipe import Step
from keras_hidden.advice._improving._subject import Subject

OVERFITTING, UNDERFITTING = "overfitting", "underfitting"
_IMBALANCE, _FEWEST_FOR_SMOTE, _SMALLEST_NORMALIZED_BATCH = 3, 6, 16
# Moving statistics of the default momentum have settled after about so many steps.
_SETTLED = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A technique that `improve` may try.

    Attributes:
        step: Makes it at a strength from 0 to 1.
        against: The problem that it is for; `None` if it is worth a trial with either.
        turn: Of those against the problem at hand, the lowest are tried first.
        strength: The first to try; `None` if it has only one.
        is_harsh: Whether it can only harm a model that does not overfit.
        sets_rate: Whether it scales the learning rate, which a recipe does once.
    """

    step: Callable[[float], Step]
    against: str | None
    turn: int
    strength: float | None = 0.5
    is_harsh: bool = False
    sets_rate: bool = False

    @classmethod
    def fixed(cls, step: Step, against: str | None, turn: int) -> "Candidate":
        return cls(lambda _: step, against, turn, None)


def _between(low: float, high: float, strength: float) -> float:
    return float(f"{low + (high - low) * strength:.2g}")


def _by_factors(low: float, high: float, strength: float) -> float:
    return float(f"{low * (high / low) ** strength:.1g}")


def _initialization_and_normalization(subject: Subject) -> Iterator[Candidate]:
    if subject.is_pretrained:
        if subject.trains_batch_norm and subject.has_training_mode:
            line = "model = kh.retrofit.freeze_batch_norm(model)"
            yield Candidate.fixed(Step("frozen batch normalization", line), None, 0)
        return
    is_plain = subject.architecture in ("dense", "convolutional")
    if not is_plain or subject.has_normalization or subject.trained_kernels < 2:
        return
    yield Candidate.fixed(Step("LSUV", "kh.prefit.lsuv(model, data)"), UNDERFITTING, 4)
    training = subject.training
    if subject.has_training_mode and training.batch_size >= _SMALLEST_NORMALIZED_BATCH:
        is_short = training.epochs * training.steps < _SETTLED
        step = Step(
            "batch normalization",
            'model = kh.retrofit.add_normalization(model, "batch")',
            afterwards="kh.prefit.batch_statistics(model, data, samples=4096)"
            * is_short,
        )
        yield Candidate.fixed(step, UNDERFITTING, 2)


def _regularization(subject: Subject) -> Iterator[Candidate]:
    def dropout(strength: float) -> Step:
        rate = _between(0.05, 0.65, strength)
        return Step(
            f"dropout {rate}", f"model = kh.retrofit.add_dropout(model, {rate})"
        )

    def word_dropout(strength: float) -> Step:
        rate = _between(0.02, 0.4, strength)
        wrapper = f"lambda layer: kh.layers.WordDropout(layer, {rate})"
        line = f"model = kh.retrofit.wrap(model, {wrapper}, keras.layers.Embedding)"
        return Step(f"word dropout {rate}", line)

    def penalty(strength: float) -> Step:
        factor = _by_factors(1e-5, 1e-1, strength)
        call = f"add_regularizer(model, keras.regularizers.L2({factor}))"
        return Step(f"L2 {factor}", f"model = kh.retrofit.{call}")

    if not subject.can_retrofit:
        return
    if subject.has_training_mode and _model_kinds.has_room_for_dropout(subject.model):
        yield Candidate(dropout, OVERFITTING, 3)
    embeddings = [one for one in subject.layers if isinstance(one, layers.Embedding)]
    if subject.has_training_mode and subject.kind == "text" and len(embeddings) == 1:
        yield Candidate(word_dropout, OVERFITTING, 2)
    # A penalty would wear pretrained weights down.
    if subject.trained_kernels and not subject.is_pretrained:
        yield Candidate(penalty, OVERFITTING, 5)


def _learning_rate(subject: Subject) -> Iterator[Candidate]:
    def scaled(sign: str) -> Callable[[float], Step]:
        def step(strength: float) -> Step:
            factor = float(f"{1.4 * 10**strength:.2g}")
            title = f"learning rate {sign} {factor:g}"
            return Step(title, f"model.optimizer.learning_rate {sign}= {factor:g}")

        return step

    if not subject.has_plain_rate:
        return
    yield Candidate(scaled("*"), UNDERFITTING, 1, 1 / 3, sets_rate=True)
    if subject.is_pretrained:
        yield Candidate(scaled("/"), None, 1, 1 / 3, sets_rate=True)
    else:
        yield Candidate(scaled("/"), OVERFITTING, 8, 1 / 3, sets_rate=True)
    if (epochs := subject.training.epochs) > 2:
        # The factors of the epochs so far multiply to a straight line.
        falling = (
            f"lambda epoch, rate: rate * ({epochs} - epoch) / ({epochs + 1} - epoch)"
        )
        callback = f"keras.callbacks.LearningRateScheduler({falling})"
        yield Candidate.fixed(
            Step("a falling rate", callback=callback), UNDERFITTING, 3
        )


def _images(subject: Subject) -> Iterator[Candidate]:
    if (size := subject.image_size) is None:
        return
    options = f", value_range={subject.value_range}" if subject.value_range else ""
    options += ', roles=("image", "mask")' * subject.has_masks
    data = "(np.asarray(data[0])[..., None], data[1])" * subject.lacks_channels

    def layer(title: str, call: str) -> Step:
        return Step(title, data=data, layer=f"kh.augment.{call}{options})")

    def shift(strength: float) -> Step:
        pixels = max(1, round(min(size) * strength / 4))
        call = f'RandomCrop({size}, padding={pixels}, border="reflect"'
        return layer(f"shifts of {pixels} px", call)

    def warp(strength: float) -> Step:
        degrees, zoom = round(3 + 27 * strength), _between(0.03, 0.3, strength)
        call = f'RandomAffine({degrees}, zoom={zoom}, border="reflect"'
        return layer(f"turns of {degrees} degrees and zooms", call)

    def policy(strength: float) -> Step:
        magnitude = round(1 + 16 * strength)
        return layer(f"RandAugment {magnitude}", f"RandAugment(magnitude={magnitude}")

    def cutout(strength: float) -> Step:
        side = max(2, round(min(size) * (0.1 + 0.5 * strength)))
        return layer(f"Cutout {side}", f"Cutout({side}")

    def mix_up(strength: float) -> Step:
        alpha = _by_factors(0.05, 1, strength)
        return layer(f"MixUp {alpha}", f"MixUp({alpha}")

    yield Candidate(shift, OVERFITTING, 1)
    yield Candidate.fixed(layer("flips", 'RandomFlip("horizontal"'), OVERFITTING, 2)
    yield Candidate(warp, OVERFITTING, 4, 1 / 3)
    yield Candidate(policy, OVERFITTING, 1, is_harsh=True)
    if not subject.has_masks:
        yield Candidate(cutout, OVERFITTING, 6, is_harsh=True)
    # With class ids, the model would have to be compiled for other labels.
    if subject.class_counts and subject.examples.labels.shape[1:] > (1,):
        yield Candidate(mix_up, OVERFITTING, 5, is_harsh=True)


def _measurements(subject: Subject) -> Iterator[Candidate]:
    x = subject.examples.inputs
    is_measured = subject.kind in ("table", "series") and isinstance(x, np.ndarray)
    if not is_measured or x.dtype.kind != "f":
        return
    # The noise goes by the feature that varies least.
    spreads = x.reshape(-1, x.shape[-1]).std(0)
    if not (spreads > 0).any():
        return

    def noise(strength: float) -> Step:
        size = float(f"{spreads[spreads > 0].min() * 0.04 * 25**strength:.2g}")
        return Step(f"noise {size}", layer=f"kh.augment.GaussianNoise({size})")

    yield Candidate(noise, OVERFITTING, 2)


def _rebalancing(subject: Subject) -> Iterator[Candidate]:
    counts = subject.class_counts
    if len(counts) < 2 or max(counts.values()) < _IMBALANCE * min(counts.values()):
        return

    def class_weights(strength: float) -> Step:
        """At full strength each class counts alike. The mean weight stays 1."""
        power, sizes = _between(0.1, 1, strength), np.array(list(counts.values()))
        weights = sizes**-power / np.average(sizes**-power, weights=sizes)
        table = {c: float(f"{w:.3g}") for c, w in zip(counts, weights, strict=True)}
        return Step(f"class weights to the power {power}", class_weight=repr(table))

    def smote(strength: float) -> Step:
        now = min(counts.values()) / max(counts.values())
        ratio = float(f"{min(1, 2 * now) ** (1 - strength):.2g}")
        return Step(f"SMOTE to {ratio}", data=f"kh.tabular.smote(*data, {ratio})")

    yield Candidate(class_weights, None, 2)
    is_table = subject.kind == "table" and subject.is_plain_pair
    if is_table and min(counts.values()) >= _FEWEST_FOR_SMOTE:
        x, y, _ = subject.examples
        if x.dtype.kind == "f" and y.shape[1:] in ((), (1,)):
            yield Candidate(smote, None, 4)


def suitable(subject: Subject) -> list[Candidate]:
    """In the order in which their steps are applied."""
    families = (
        _initialization_and_normalization,
        _regularization,
        _learning_rate,
        _images,
        _measurements,
        _rebalancing,
    )
    return [candidate for family in families for candidate in family(subject)]
