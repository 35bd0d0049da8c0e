"""The survey's table from problem and architecture to technique, with our code."""

import dataclasses
import html
import textwrap

import keras

from keras_hidden._core import checks
from keras_hidden.advice import _evidence
from keras_hidden.advice._report import Finding

_SOLUTIONS = {
    "vanishing_gradient": "Initialization",
    "slow_learning": "Normalization",
    "too_little_data": "Data augmentation",
    "overfitting": "Regularization",
    "high_uncertainty": "Robustness",
}
_STAND_INS = {
    "dense": 'np.random.normal(size=(64, 20)).astype("float32")',
    "convolutional": 'np.random.randint(0, 256, (64, 16, 16, 3), "uint8")',
    "recurrent": 'np.random.normal(size=(64, 10, 8)).astype("float32")',
}
_HEADER = """\
import keras
import numpy as np
from keras import layers

import keras_hidden as kh

# Stand-ins for your data.
x = {}
y = np.arange(64) // 48


def classifier(*hidden):
    stages = [keras.Input(x.shape[1:]), *hidden, layers.Dense(2, "softmax")]
    model = keras.Sequential(stages)
    model.compile("adam", "sparse_categorical_crossentropy")
    return model

"""

# The technique, the reason and the code.
_CELLS = {
    ("vanishing_gradient", "dense"): (
        "He initialization",
        "A ReLU halves the signal's power, and Keras's default initializer does not "
        "make up for that, so it fades with each layer. He's doubles the variance.",
        """
        model = classifier(*[layers.Dense(64, "relu") for _ in range(20)])
        kh.prefit.reinitialize(model)  # He before each ReLU, in place.
        model.fit(x, y)
        """,
    ),
    ("vanishing_gradient", "convolutional"): (
        "Fixup for residual nets, otherwise data-dependent initialization",
        "Each residual block adds to the signal, and Fixup scales the branches by "
        "their number. In other nets, Krähenbühl's method measures the scales on your "
        "data.",
        """
        blocks = [kh.layers.FixupBlock(8, num_branches=4) for _ in range(4)]
        stem = [layers.Rescaling(1 / 255), layers.Conv2D(8, 3, activation="relu")]
        model = classifier(*stem, *blocks, layers.GlobalAveragePooling2D())
        model.fit(x, y)

        stack = [layers.Conv2D(8, 3, activation="relu") for _ in range(4)]
        plain = classifier(layers.Rescaling(1 / 255), *stack, layers.Flatten())
        kh.prefit.data_dependent(plain, x)
        """,
    ),
    ("vanishing_gradient", "recurrent"): (
        "A positive-definite recurrent kernel, for ReLU RNNs",
        "The recurrent kernel is applied at every step. With one eigenvalue of 1 and "
        "the others below it, the state neither explodes nor oscillates. For an LSTM "
        "or a GRU, Keras's orthogonal default serves.",
        """
        start = kh.initializers.PositiveDefinite()
        model = classifier(layers.SimpleRNN(32, "relu", recurrent_initializer=start))
        model.fit(x, y)
        """,
    ),
    ("slow_learning", "dense"): (
        "Batch normalization",
        "It keeps each unit's input on one scale, which allows a higher learning rate. "
        "It needs batches of about 16 or more.",
        """
        dense = layers.Dense(64, use_bias=False)
        model = classifier(dense, layers.BatchNormalization(), layers.ReLU())
        model.fit(x, y)
        """,
    ),
    ("slow_learning", "convolutional"): (
        "Group normalization, or weight normalization if that costs too much time",
        "Images force small batches, and neither depends on the batch. Both are for "
        "training from scratch. To fine-tune a net with trained batch normalization, "
        "keep that, and call `kh.retrofit.freeze_batch_norm`.",
        """
        stem = [layers.Rescaling(1 / 255), layers.Conv2D(16, 3)]
        norm = layers.GroupNormalization(8)
        model = classifier(*stem, norm, layers.ReLU(), layers.Flatten())
        model.fit(x, y)

        convolution = layers.Conv2D(16, 3, activation="relu")
        plain = classifier(layers.Rescaling(1 / 255), convolution, layers.Flatten())
        cheaper = kh.retrofit.wrap(plain, kh.layers.WeightNormalization)
        kh.prefit.weight_norm(cheaper, x)
        """,
    ),
    ("slow_learning", "recurrent"): (
        "Layer normalization",
        "Within the cell it steadies the state at every step, with no statistics that "
        "depend on the batch or on the sequence's length.",
        """
        model = classifier(kh.layers.LSTM(32, normalization="layer"))
        model.fit(x, y)
        """,
    ),
    ("too_little_data", "dense"): (
        "Noise injection, and SMOTE for a classifier",
        "Measurements that differ a little should get the same answer, and noise "
        "teaches that. SMOTE fills small classes with points between neighbours.",
        """
        model = classifier(layers.Dense(64, "relu"))
        more = kh.tabular.smote(x, y)  # After you split off the validation data.
        train = kh.augment.GaussianNoise(0.1).stream(more, shuffle=True)
        model.fit(train, shuffle=False)
        """,
    ),
    ("too_little_data", "convolutional"): (
        "Uncertainty-based sampling",
        "Of several random augmentations it trains on the hardest, so it adapts to "
        "your data without a search.",
        """
        convolution = layers.Conv2D(16, 3, activation="relu")
        model = classifier(layers.Rescaling(1 / 255), convolution, layers.Flatten())
        trainer = kh.training.UncertaintySampling(model)
        trainer.compile("adam", "sparse_categorical_crossentropy")
        trainer.fit(x, y)
        """,
    ),
    ("too_little_data", "recurrent"): (
        "Back-translation for text, noise injection for other sequences",
        "A round trip through another language changes the wording and keeps the "
        "meaning. For measured sequences, noise does the like.",
        """
        model = classifier(kh.augment.GaussianNoise(0.1), layers.LSTM(32))
        model.fit(x, y)


        def paraphrased(texts, labels):  # It downloads two translation models.
            augment = kh.text.BackTranslation(cache="translations")
            return augment.stream((texts, labels), shuffle=True)
        """,
    ),
    ("overfitting", "dense"): (
        "Standard or Curriculum Dropout",
        "Dropout keeps units from relying on each other. A curriculum starts without "
        "it, so the early epochs are not slowed.",
        """
        model = classifier(layers.Dense(64, "relu"), layers.Dropout(0.5))
        model = kh.retrofit.replace_dropout(model)
        model.fit(x, y, epochs=2, callbacks=[kh.callbacks.CurriculumDropout()])
        """,
    ),
    ("overfitting", "convolutional"): (
        "Spatial or max-pooling dropout",
        "Neighbouring pixels say the same, so dropping single values does little. "
        "These drop whole channels, or the strongest value of a window.",
        """
        stem = [layers.Rescaling(1 / 255), layers.Conv2D(16, 3, activation="relu")]
        drops = [layers.SpatialDropout2D(0.1), kh.layers.MaxPoolingDropout2D(rate=0.3)]
        model = classifier(*stem, *drops, layers.Flatten())
        model.fit(x, y)
        """,
    ),
    ("overfitting", "recurrent"): (
        "Recurrent dropout",
        "Semeniuta's form drops only what a step would write, so the memory survives.",
        """
        method = {"recurrent_dropout_method": "semeniuta"}
        model = classifier(kh.layers.LSTM(32, recurrent_dropout=0.25, **method))
        model.fit(x, y)
        """,
    ),
    ("high_uncertainty", "dense"): (
        "MC-DropConnect",
        "Predicting many times with random weights dropped gives a better-calibrated "
        "mean, and a spread that shows where the model is guessing.",
        """
        model = classifier(layers.Dense(64, "relu"))
        model = kh.retrofit.wrap(model, kh.layers.DropConnect)
        model.fit(x, y)
        result = kh.uncertainty.mc_predict(model, x)  # .mean, .mutual_information
        """,
    ),
    ("high_uncertainty", "convolutional"): (
        "AugMix",
        "Asking for the same prediction on mixtures of augmentations keeps a model "
        "accurate and calibrated under corruptions that it has not seen.",
        """
        convolution = layers.Conv2D(16, 3, activation="relu")
        model = classifier(layers.Rescaling(1 / 255), convolution, layers.Flatten())
        trainer = kh.training.AugMixConsistency(model)
        trainer.compile("adam", "sparse_categorical_crossentropy")
        trainer.fit(x, y)
        """,
    ),
    ("high_uncertainty", "recurrent"): (
        "Variational RNN dropout",
        "With one mask for a whole sequence, each pass is a sample of a network, and "
        "many passes tell how sure the model is.",
        """
        rates = {"dropout": 0.25, "recurrent_dropout": 0.25, "output_dropout": 0.25}
        model = classifier(kh.layers.LSTM(32, **rates))
        model.fit(x, y)
        result = kh.uncertainty.mc_predict(model, x)  # .mean, .mutual_information
        """,
    ),
}


# The findings of `diagnose`, and other names, that stand for a row or a column.
_ROWS = {
    **{row: row for row in _SOLUTIONS},
    "exploding_gradient": "vanishing_gradient",
    "vanishing_signal": "vanishing_gradient",
    "exploding_signal": "vanishing_gradient",
    "dead_units": "vanishing_gradient",
    "saturated_units": "vanishing_gradient",
    "unscaled_input": "slow_learning",
    "small_batch_normalization": "slow_learning",
    "class_imbalance": "too_little_data",
    "overconfident": "high_uncertainty",
}
_COLUMNS = {column: column for column in _STAND_INS} | {"fully_connected": "dense"}


@dataclasses.dataclass(frozen=True, repr=False)
class Recommendation:
    """One cell of the guideline.

    Attributes:
        problem, architecture: Its row and its column.
        solution: The family of techniques for that row.
        technique: The one to start with.
        reason: Why that one.
        code: A script that shows it, on stand-ins for your data.

    Example:
        >>> advice = kh.recommend("slow_learning", "dense")
        >>> advice.technique, "BatchNormalization" in advice.code
        ('Batch normalization', True)
    """

    problem: str
    architecture: str
    solution: str
    technique: str
    reason: str
    code: str

    def __repr__(self) -> str:
        reason = textwrap.fill(self.reason, 88)
        return f"{self.solution}: {self.technique}\n\n{reason}\n\n{self.code}"

    def _repr_html_(self) -> str:
        parts = (self.solution, self.technique, self.reason, self.code)
        return "<h4>{}: {}</h4><p>{}</p><pre>{}</pre>".format(*map(html.escape, parts))


def recommend(
    problem: str | Finding, architecture: str | keras.Model
) -> Recommendation:
    """The survey's starting point for a problem, with the reason and code that runs.

    Args:
        problem: `"vanishing_gradient"` or `"exploding_gradient"`, `"slow_learning"`,
            `"too_little_data"`, `"overfitting"` or `"high_uncertainty"`; or a finding
            of `diagnose`, or its code.
        architecture: `"dense"`, `"convolutional"` or `"recurrent"`, or a model. One
            with any recurrent layer is recurrent, else one with a convolution
            convolutional, and any other dense.

    Example:
        >>> kh.recommend("slow_learning", "recurrent").technique
        'Layer normalization'
    """
    name = problem.problem if isinstance(problem, Finding) else problem
    if name in ("non_finite", "unstable_loss"):
        raise ValueError(f"{name} is a bug, not a row of the guideline. See its `fix`.")
    row = _ROWS[checks.choice("problem", name, _ROWS)]
    if isinstance(architecture, keras.Layer):
        architecture = _evidence.architecture(architecture)
    column = _COLUMNS[checks.choice("architecture", architecture, _COLUMNS)]
    technique, reason, body = _CELLS[row, column]
    code = _HEADER.format(_STAND_INS[column]) + textwrap.dedent(body)
    return Recommendation(row, column, _SOLUTIONS[row], technique, reason, code)
