"""Thirty training mistakes and thirty healthy models, to test a diagnosis tool.

This set was written by a language model without seeing the tool's checks. Its
labels (which cases are mistakes, their names, and which are healthy) are that model's.

The cases cover tables, images, text and series. The first half of `MISTAKES` are in
their plain form, the second half in less obvious forms. The second half of `HEALTHY`
look suspicious but are right.
"""

import collections
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from case import Case
from keras import layers, ops
from keras.optimizers import SGD, Adam, AdamW
from sklearn import datasets, metrics

Pair = tuple[Any, Any]
Score = Callable[[keras.Model, Any], float]

SPARSE = "sparse_categorical_crossentropy"
BINARY = "binary_crossentropy"
VOCABULARY = 1000
LENGTH = 12


# Data


class Split(NamedTuple):
    """Training, validation and test examples, each as `(x, y)`."""

    train: Pair
    val: Pair
    test: Pair

    def map_x(self, change: Callable) -> "Split":
        """Change the inputs of all three parts."""
        return Split(*((change(x), y) for x, y in self))

    def map_y(self, change: Callable) -> "Split":
        """Change the targets of all three parts."""
        return Split(*((x, change(y)) for x, y in self))


def rng(seed: int = 0) -> np.random.Generator:
    """A seeded generator."""
    return np.random.default_rng(seed)


def take(arrays: Any, rows: np.ndarray) -> Any:
    """The same rows of every array in a structure."""
    return keras.tree.map_structure(lambda array: array[rows], arrays)


def split(x: np.ndarray, y: np.ndarray, shuffle: bool = True) -> Split:
    """Split 60:20:20, at random or in order."""
    rows = rng(99).permutation(len(x)) if shuffle else np.arange(len(x))
    y = y.astype("float32") if y.dtype.kind == "f" else y
    parts = np.split(rows, [len(x) * 3 // 5, len(x) * 4 // 5])
    return Split(*(take((x.astype("float32"), y), part) for part in parts))


def standardized(data: Split) -> Split:
    """Scale each column by the training rows' statistics."""
    x = data.train[0]
    return data.map_x(lambda rows: (rows - x.mean(0)) / x.std(0))


def batches(pair: Pair, size: int = 32, buffer: int = 5000) -> tf.data.Dataset:
    """A shuffled and batched dataset."""
    return tf.data.Dataset.from_tensor_slices(pair).shuffle(buffer, seed=0).batch(size)


def one_hot(y: np.ndarray) -> np.ndarray:
    """Ten classes, one-hot."""
    return np.eye(10, dtype="float32")[y]


def digits(flat: bool = False) -> Split:
    """Handwritten digits of 8 by 8 pixels in [0, 1]."""
    x, y = datasets.load_digits(return_X_y=True)
    return split((x if flat else x.reshape(-1, 8, 8, 1)) / 16, y)


def cancer() -> Split:
    """The breast cancer table, standardized."""
    return standardized(split(*datasets.load_breast_cancer(return_X_y=True)))


def customers(count: int = 3000, noise: float = 0.4) -> Split:
    """Eight standard features, and whether the customer leaves."""
    x = rng().normal(size=(count, 8))
    risk = x[:, 0] - x[:, 1] + x[:, 2] * x[:, 3] + 0.5 * x[:, 4]
    return split(x, (risk + rng(1).normal(0, noise, count) > 0).astype(int))


def houses() -> Split:
    """Six standard features, and a price of about unit variance."""
    x = rng().normal(size=(2500, 6))
    price = 0.7 * x[:, 0] + 0.6 * np.tanh(2 * x[:, 1]) + 0.4 * x[:, 2] * x[:, 3]
    return split(x, (price + rng(1).normal(0, 0.15, len(x)))[:, None])


def mammography(folder: Path) -> Split:
    """Calcifications, which are 2% of the rows."""
    table = np.loadtxt(folder / "mammography.csv", delimiter=",", skiprows=1)
    return split(table[:, :-1], table[:, -1].astype(int))


def photos(folder: Path) -> Split:
    """Cars, frogs and ships, of 16 by 16 pixels in [0, 255]."""
    with np.load(folder / "cifar10_subset.npz") as file:
        x, y = file["x_train"], file["y_train"]
    kept = np.isin(y, [1, 6, 8])
    small = x[kept].reshape(-1, 16, 2, 16, 2, 3).mean((2, 4))
    return split(small, np.searchsorted([1, 6, 8], y[kept]))


def squares() -> Split:
    """Noisy images of one bright square each, and their masks."""
    masks = np.zeros((800, 12, 12, 1))
    for mask, (row, column) in zip(masks, rng().integers(0, 9, (800, 2)), strict=True):
        mask[row : row + 4, column : column + 4] = 1
    images = 0.3 + 0.35 * masks + rng(1).normal(0, 0.15, masks.shape)
    return split(images.clip(0, 1), masks)


def questions(folder: Path) -> Split:
    """Distinct TREC questions as padded word numbers, in six classes."""
    lines = (folder / "trec_train.tsv").read_text("utf-8").splitlines()
    labels, texts = zip(*(line.split("\t") for line in lines), strict=True)
    words = [text.lower().split() for text in texts]
    counts = collections.Counter(word for row in words for word in row)
    common = counts.most_common(VOCABULARY - 2)
    index = {word: number for number, (word, _) in enumerate(common, 2)}
    numbers = [[index.get(word, 1) for word in row] for row in words]
    x = keras.utils.pad_sequences(numbers, LENGTH, padding="post", truncating="post")
    x, rows = np.unique(x, axis=0, return_index=True)
    y = np.unique(labels, return_inverse=True)[1][rows]
    return split(x, y).map_x(lambda part: part.astype("int32"))


def demand(horizon: int = 1) -> Split:
    """Windows of 16 steps of a seasonal series, and the steps that follow."""
    time = np.arange(2000)
    series = np.sin(time / 3.8) + 0.6 * np.sin(time / 1.7) + rng().normal(0, 0.15, 2000)
    windows = np.lib.stride_tricks.sliding_window_view(series, 16 + horizon)
    return split(windows[:, :16, None], windows[:, 16:], shuffle=False)


def vibrations() -> Split:
    """Recordings of three sensors, of which the first tells a machine's state."""
    y = rng().integers(0, 3, 1500)
    x = rng(1).normal(0, 0.7, (1500, 24, 3))
    phase = rng(2).uniform(0, 2 * np.pi, (1500, 1))
    x[..., 0] += 1.3 * np.sin((0.4 + 0.5 * y[:, None]) * np.arange(24) + phase)
    return split(x, y)


# Models


def stack(shape: tuple[int, ...], *parts: layers.Layer) -> keras.Sequential:
    """A built sequential model."""
    return keras.Sequential([keras.Input(shape), *parts])


def relu(units: int = 32) -> layers.Dense:
    """A hidden layer."""
    return layers.Dense(units, "relu")


def mlp(inputs: int, outputs: int, activation: str | None = None) -> keras.Sequential:
    """A perceptron with two hidden layers."""
    return stack((inputs,), relu(), relu(), layers.Dense(outputs, activation))


def convolutions() -> list[layers.Layer]:
    """The body of a small image model."""
    return [
        layers.Conv2D(12, 3, strides=2, padding="same", activation="relu"),
        layers.Conv2D(16, 3, strides=2, padding="same", activation="relu"),
        layers.Flatten(),
    ]


def softmax(classes: int) -> layers.Dense:
    """A classification head."""
    return layers.Dense(classes, "softmax")


def digit_cnn() -> keras.Sequential:
    """A classifier of digit images."""
    return stack((8, 8, 1), *convolutions(), softmax(10))


def text_model(*head: layers.Layer) -> keras.Sequential:
    """Pooled word embeddings under a head."""
    embedding = layers.Embedding(VOCABULARY, 16)
    return stack((LENGTH,), embedding, layers.GlobalMaxPooling1D(), *head)


def sensor_model() -> keras.Sequential:
    """A classifier of vibrations."""
    convolution = layers.Conv1D(16, 7, activation="relu")
    return stack((24, 3), convolution, layers.GlobalAveragePooling1D(), softmax(3))


def forecaster(activation: str | None = None) -> keras.Sequential:
    """A recurrent forecaster of one step."""
    return stack((16, 1), layers.LSTM(16), layers.Dense(1, activation))


def two_heads(activation: str | None = None) -> keras.Model:
    """A model of a house's price, and of whether it sells."""
    inputs = keras.Input((6,))
    hidden = relu()(relu()(inputs))
    price = layers.Dense(1, activation, name="price")(hidden)
    sold = layers.Dense(1, "sigmoid", name="sold")(hidden)
    return keras.Model(inputs, {"price": price, "sold": sold})


def sales(mean: float = 0, spread: float = 1) -> Split:
    """The houses, with targets for `two_heads`."""
    parts = []
    for x, y in houses():
        sold = (x[:, 4:5] + x[:, 5:] > 0).astype("float32")
        parts.append((x, {"price": mean + spread * y, "sold": sold}))
    return Split(*parts)


class Residual(keras.Model):
    """A subclassed model with one skip connection."""

    def __init__(self, head: layers.Layer, middle: layers.Layer | None = None) -> None:
        super().__init__()
        self.stem, self.block = relu(), relu()
        self.middle = middle or layers.Identity()
        self.head = head

    def call(self, x: Any, training: bool | None = None) -> Any:
        x = self.middle(self.stem(x), training=training)
        return self.head(x + self.block(x))


class VariationalAutoencoder(keras.Model):
    """A VAE of flat digits with its own training step."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = mlp(64, 8), mlp(4, 64, "sigmoid")
        self.seeds = keras.random.SeedGenerator(0)
        self.tracker = keras.metrics.Mean(name="loss")

    def call(self, x: Any) -> Any:
        return self.decoder(self.encoder(x)[:, :4])

    def train_step(self, x: Any) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            mean, log_variance = ops.split(self.encoder(x), 2, axis=1)
            noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
            decoded = self.decoder(mean + ops.exp(log_variance / 2) * noise)
            error = ops.sum(ops.binary_crossentropy(x, decoded), axis=1)
            divergence = mean**2 + ops.exp(log_variance) - 1 - log_variance
            loss = ops.mean(error + 0.1 * ops.sum(divergence, axis=1))
        weights = self.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}


def compiled(model: keras.Model, loss: Any, optimizer: Any = None, **more: Any) -> Any:
    """Compile, with Adam unless told otherwise."""
    model.compile(optimizer or Adam(3e-3), loss, jit_compile=False, **more)
    return model


def classifier(model: keras.Model, loss: Any = SPARSE, optimizer: Any = None) -> Any:
    """Compile, with accuracy as the metric."""
    return compiled(model, loss, optimizer, metrics=["accuracy"])


@functools.cache
def base_weights(folder: Path) -> list[np.ndarray]:
    """Pretrain a base on half of the training photos, in [0, 1]."""
    x, y = photos(folder).train
    base = stack((16, 16, 3), *convolutions())
    model = compiled(stack((16, 16, 3), base, softmax(3)), SPARSE)
    model.fit(x[:900] / 255, y[:900], epochs=8, verbose=0)
    return base.get_weights()


def pretrained_base(folder: Path) -> keras.Model:
    """A frozen copy of the pretrained base."""
    weights = base_weights(folder)
    keras.utils.set_random_seed(0)  # The same draws, whether cached or not.
    base = stack((16, 16, 3), *convolutions())
    base.set_weights(weights)
    base.trainable = False
    return base


def new_photos(folder: Path) -> Split:
    """The photos that the base has not seen."""
    data = photos(folder)
    return data._replace(train=take(data.train, np.arange(900, 1800)))


# Scores


def predict(model: keras.Model, x: Any, output: str | None = None) -> np.ndarray:
    """The model's output at inference, or one of them."""
    result = model(keras.tree.map_structure(ops.convert_to_tensor, x), training=False)
    return ops.convert_to_numpy(result[output] if output else result)


def probabilities(model: keras.Model, x: Any, output: str | None = None) -> np.ndarray:
    """One column per class, from logits or probabilities of one unit or more."""
    result = predict(model, x, output).astype("float64")
    is_bounded = result.min() >= 0 and result.max() <= 1
    if result.shape[-1] == 1:
        result = result if is_bounded else (1 + np.tanh(result / 2)) / 2
        return np.concatenate([1 - result, result], -1)
    result = result if is_bounded else np.exp(result - result.max(-1, keepdims=True))
    return result / (result.sum(-1, keepdims=True) + 1e-12)


def accuracy(test: Pair, output: str | None = None, balanced: bool = False) -> Score:
    """Accuracy on labels numbered from 0."""
    measure = metrics.balanced_accuracy_score if balanced else metrics.accuracy_score

    def score(model: keras.Model, _: Any) -> float:
        result = probabilities(model, test[0], output)
        if not np.isfinite(result).all():
            return float("nan")
        y = test[1][output] if output else test[1]
        return float(measure(np.ravel(y), result.argmax(-1).ravel()))

    return score


def r_squared(test: Pair, output: str | None = None) -> Score:
    """The share of the targets' variance that is explained."""

    def score(model: keras.Model, _: Any) -> float:
        y = np.ravel(test[1][output] if output else test[1])
        error = predict(model, test[0], output).ravel() - y
        return float(1 - np.mean(error**2) / y.var())

    return score


def log_likelihood(test: Pair) -> Score:
    """Minus the log loss."""

    def score(model: keras.Model, _: Any) -> float:
        right = probabilities(model, test[0])[np.arange(len(test[1])), test[1]]
        return float(np.log(right.clip(1e-7)).mean())

    return score


def honesty(test: Pair) -> Score:
    """Minus the gap between the validation and the test accuracy."""

    def score(model: keras.Model, validation_data: Any) -> float:
        if validation_data is None:
            return float("nan")
        claimed = accuracy(validation_data)(model, None)
        return -abs(claimed - accuracy(test)(model, None))

    return score


def training(
    model: keras.Model, data: Split, epochs: int, untrained: bool = False, **fit: Any
) -> Case:
    """A case that trains and validates on a split."""
    if not isinstance(data.train, tf.data.Dataset):
        fit.setdefault("batch_size", 64)
    return Case(model, data.train, {"epochs": epochs, **fit}, data.val, untrained)


def mistake(case: Case, expected: str, score: Score, margin: float = 0.05) -> Case:
    """Label a case with the problems, separated by spaces, that would name it."""
    case.expected, case.score, case.margin = tuple(expected.split()), score, margin
    return case


# Mistakes in their plain form


def adam_at_one_half(folder):
    """An image classifier gets Adam with a rate that was meant for SGD."""
    data = digits()
    case = training(classifier(digit_cnn(), optimizer=Adam(0.5)), data, 8)
    return mistake(case, "learning_rate_too_high dead_units", accuracy(data.test))


def fine_tuning_rate_from_scratch(folder):
    """A new text model gets the rate of a fine-tuning tutorial."""
    data = questions(folder)
    case = training(classifier(text_model(softmax(6)), optimizer=Adam(1e-5)), data, 6)
    return mistake(case, "learning_rate_too_low slow_learning", accuracy(data.test))


def softmax_over_one_unit(folder):
    """A binary classifier ends in a softmax of one unit."""
    data = cancer()
    case = training(classifier(mlp(30, 1, "softmax"), BINARY), data, 12)
    return mistake(case, "unstable_loss loss_mismatch", accuracy(data.test))


def labels_one_and_two(folder):
    """Labels coded as 1 and 2 go into binary cross-entropy."""
    data = customers()
    model = classifier(mlp(8, 1, "sigmoid"), BINARY)
    case = training(model, data.map_y(lambda y: y + 1), 8, untrained=True)
    return mistake(case, "loss_mismatch", accuracy(data.test))


def sigmoid_forecasts_signed_series(folder):
    """A forecaster of a standardized series ends in a sigmoid."""
    data = demand()
    case = training(compiled(forecaster("sigmoid"), "mse", Adam(0.01)), data, 8)
    return mistake(case, "loss_mismatch", r_squared(data.test))


def prices_in_dollars(folder):
    """House prices are regressed in dollars."""
    data = houses().map_y(lambda y: 350_000 + 70_000 * y)
    case = training(compiled(mlp(6, 1), "mse"), data, 12)
    return mistake(case, "unscaled_target", r_squared(data.test), 0.2)


def validation_split_of_sorted_images(folder):
    """Images that were read class by class go into `validation_split`."""
    data = digits()
    rows = take(data.train, np.argsort(data.train[1], kind="stable"))
    fit = {"epochs": 10, "validation_split": 0.25}
    case = Case(classifier(digit_cnn()), rows, fit)
    return mistake(case, "sorted_labels", accuracy(data.test))


def whole_model_frozen(folder):
    """The loop that should freeze the base freezes the head too."""
    data = new_photos(folder).map_x(lambda x: x / 255)
    model = stack((16, 16, 3), pretrained_base(folder), relu(), softmax(3))
    for layer in model.layers:
        layer.trainable = False
    case = training(classifier(model), data, 6, untrained=True)
    return mistake(case, "frozen_model", accuracy(data.test))


def validation_cut_from_training_rows(folder):
    """The validation rows are a slice of the rows that are trained on."""
    data = customers(1500, noise=1.5)
    data = data._replace(val=take(data.train, np.arange(250)))
    model = stack((8,), relu(96), relu(96), layers.Dense(1, "sigmoid"))
    case = training(classifier(model, BINARY, Adam(6e-3)), data, 22)
    return mistake(case, "leakage", honesty(data.test))


def inputs_shuffled_without_labels(folder):
    """The questions are shuffled, and their labels are not."""
    data = questions(folder)
    x, y = data.train
    data = data._replace(train=(rng().permutation(x), y))
    case = training(classifier(text_model(softmax(6))), data, 7)
    return mistake(case, "no_signal", accuracy(data.test))


def raw_pixels_with_sgd(folder):
    """Pixels in [0, 255] go straight into a convolutional network."""
    data = photos(folder)
    model = stack((16, 16, 3), *convolutions(), softmax(3))
    case = training(classifier(model, optimizer=SGD(0.01, 0.9)), data, 6)
    return mistake(case, "unscaled_input", accuracy(data.test))


def missing_values_left_in(folder):
    """Empty cells of a table arrive as NaN."""
    data = customers()
    data.train[0][::15, 5] = np.nan
    case = training(classifier(mlp(8, 1, "sigmoid"), BINARY), data, 8)
    return mistake(case, "non_finite", accuracy(data.test))


def deep_sigmoid_stack(folder):
    """Ten sigmoid layers are stacked as in an old textbook."""
    data = digits(flat=True)
    model = stack((64,), *(layers.Dense(24, "sigmoid") for _ in range(10)), softmax(10))
    case = training(classifier(model, optimizer=Adam()), data, 12, untrained=True)
    return mistake(case, "vanishing_signal", accuracy(data.test))


def rare_class_ignored(folder):
    """A screening model is trained for accuracy on 2% of positives."""
    data = mammography(folder)
    model = classifier(mlp(6, 1, "sigmoid"), BINARY, Adam())
    case = training(model, data, 5, batch_size=256)
    return mistake(case, "class_imbalance", accuracy(data.test, balanced=True))


def text_model_trained_too_long(folder):
    """A text model trains on long after its validation loss has turned."""
    data = questions(folder)
    data = data._replace(train=take(data.train, np.arange(900)))
    model = classifier(text_model(relu(64), softmax(6)), optimizer=Adam(0.01))
    return mistake(
        training(model, data, 22), "overfitting", log_likelihood(data.test), 0.1
    )


# Mistakes in less obvious forms


def warmup_to_a_mistyped_peak(folder):
    """A warm-up starts well, and climbs to 0.3 where 3e-3 was meant."""
    data = digits(flat=True)
    schedule = keras.optimizers.schedules.CosineDecay(
        1e-4, 5000, warmup_target=0.3, warmup_steps=170
    )
    case = training(
        classifier(Residual(softmax(10)), optimizer=Adam(schedule)), data, 14
    )
    return mistake(case, "learning_rate_too_high", accuracy(data.test))


def decay_per_step_not_per_epoch(folder):
    """A decay that was meant for each epoch is applied at each step."""
    data = vibrations()
    schedule = keras.optimizers.schedules.ExponentialDecay(3e-3, 1, 0.9)
    case = training(classifier(sensor_model(), optimizer=Adam(schedule)), data, 14)
    return mistake(case, "learning_rate_too_low slow_learning", accuracy(data.test))


def custom_loss_broadcasts(folder):
    """A hand-written loss subtracts a column from a flat vector."""

    class SquaredError(keras.losses.Loss):
        def call(self, y_true, y_pred):
            return ops.mean(ops.square(y_true - y_pred), axis=-1)

    data = houses().map_y(np.ravel)
    case = training(compiled(Residual(layers.Dense(1)), SquaredError()), data, 10)
    return mistake(case, "loss_mismatch", r_squared(data.test), 0.1)


def relu_on_one_signed_output(folder):
    """One of two heads ends in a ReLU, though its target was standardized."""
    data = sales()
    model = compiled(two_heads("relu"), {"price": "mse", "sold": BINARY})
    case = training(model, data, 10, untrained=True)
    return mistake(case, "loss_mismatch", r_squared(data.test, "price"), 0.1)


def one_target_drowns_the_other(folder):
    """A price in thousands shares a trunk with a classification head."""
    data = sales(mean=350, spread=70)
    model = compiled(two_heads(), {"price": "mse", "sold": BINARY})
    case = training(model, data, 10)
    return mistake(case, "unscaled_target", accuracy(data.test, "sold"), 0.03)


def pressure_in_hectopascals(folder):
    """A forecaster's inputs are scaled, but its targets lie around 1013."""
    data = demand().map_y(lambda y: 1013 + 8 * y)
    case = training(compiled(forecaster(), "mae", Adam(0.01)), data, 8)
    return mistake(case, "unscaled_target", r_squared(data.test), 0.2)


def shuffle_buffer_too_small(folder):
    """Questions that are sorted by class pass a shuffle buffer of 100."""
    data = questions(folder)
    rows = take(data.train, np.argsort(data.train[1], kind="stable"))
    data = data._replace(train=batches(rows, buffer=100))
    model = classifier(text_model(relu(), softmax(6)), optimizer=Adam(0.01))
    return mistake(training(model, data, 3), "sorted_labels", accuracy(data.test))


def random_embedding_frozen(folder):
    """A nested encoder freezes an embedding whose vectors were never loaded."""
    data = questions(folder)
    embedding = layers.Embedding(VOCABULARY, 16, trainable=False)
    encoder = stack((LENGTH,), embedding, layers.GlobalAveragePooling1D(), relu())
    case = training(classifier(stack((LENGTH,), encoder, softmax(6))), data, 8)
    return mistake(case, "frozen_model", accuracy(data.test))


def slow_statistics_in_subclass(folder):
    """Batch normalization with a momentum of 0.999 gets only a short run."""
    data = digits(flat=True)
    model = Residual(softmax(10), layers.BatchNormalization(momentum=0.999))
    case = training(classifier(model), data, 12)
    return mistake(case, "stale_batch_statistics", accuracy(data.test))


def oversampled_before_the_split(folder):
    """The rarer class is repeated before the validation rows are split off."""
    x, y = customers(4000, noise=1.5).train
    rows = np.r_[np.flatnonzero(y == 0)[:700], np.tile(np.flatnonzero(y)[:100], 7)]
    rows = rng().permutation(rows)
    test = customers(4000, noise=1.5).test
    data = Split(take((x, y), rows[:1100]), take((x, y), rows[1100:]), test)
    model = stack((8,), relu(64), relu(64), layers.Dense(1, "sigmoid"))
    case = training(classifier(model, BINARY, Adam(6e-3)), data, 15)
    return mistake(case, "leakage", honesty(test))


def refund_column_gives_label_away(folder):
    """One column is filled in only after a customer has left."""
    data = customers()
    for x, y in (data.train, data.val):
        x[:, 7] = y * rng().uniform(1, 3, len(y))
    data.test[0][:, 7] = 0
    case = training(classifier(mlp(8, 1, "sigmoid"), BINARY), data, 8)
    return mistake(case, "leakage", accuracy(data.test))


def one_raw_column_in_second_input(folder):
    """The second of two inputs holds an income in dollars."""
    data = customers()
    for x, _ in data:
        x[:, 7] = 50_000 * np.exp(0.4 * x[:, 7])
    data = data.map_x(lambda x: {"usage": x[:, :5], "profile": x[:, 5:]})
    usage = keras.Input((5,), name="usage")
    profile = keras.Input((3,), name="profile")
    hidden = relu()(layers.Concatenate()([relu()(usage), relu(8)(profile)]))
    inputs = {"usage": usage, "profile": profile}
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(hidden))
    case = training(classifier(model, BINARY), data, 8, untrained=True)
    return mistake(case, "unscaled_input", accuracy(data.test))


def rescaled_twice_before_frozen_base(folder):
    """Both the pipeline and the model divide the pixels by 255."""
    data = new_photos(folder).map_x(lambda x: x / 255)
    base = pretrained_base(folder)
    model = stack((16, 16, 3), layers.Rescaling(1 / 255), base, softmax(3))
    case = training(classifier(model), data, 8)
    return mistake(case, "unscaled_input", accuracy(data.test))


def brightness_after_rescaling(folder):
    """RandomBrightness keeps its range of [0, 255] after the rescaling."""
    data = photos(folder)
    augmentation = keras.Sequential(
        [layers.RandomFlip("horizontal"), layers.RandomBrightness(0.2)]
    )
    rescaling = layers.Rescaling(1 / 255)
    model = stack((16, 16, 3), rescaling, augmentation, *convolutions(), softmax(3))
    case = training(classifier(model), data, 5)
    return mistake(case, "unscaled_input", accuracy(data.test))


def logarithm_of_a_few_zeros(folder):
    """One sensor is log-transformed, and three of its readings were zero."""
    data = vibrations()
    data.train[0][[310, 577, 842], 11, 2] = -np.inf
    case = training(classifier(sensor_model()), data, 12, untrained=True)
    return mistake(case, "non_finite", accuracy(data.test))


# Healthy models of the usual kinds


def iris_first_model(folder):
    """A beginner's first classifier, on a very small table."""
    data = standardized(split(*datasets.load_iris(return_X_y=True)))
    return training(classifier(mlp(4, 3, "softmax")), data, 16, batch_size=16)


def logistic_regression(folder):
    """A single regularized sigmoid unit, trained by SGD."""
    model = stack((30,), layers.Dense(1, "sigmoid", kernel_regularizer="l2"))
    return training(classifier(model, BINARY, SGD(0.1)), cancer(), 18)


def digits_with_validation_split(folder):
    """A convolutional classifier of shuffled images."""
    fit = {"epochs": 12, "validation_split": 0.2}
    return Case(classifier(digit_cnn()), digits().train, fit)


def augmented_photos_from_dataset(folder):
    """Raw pixels from tf.data are augmented and then rescaled by the model."""
    data = photos(folder)
    first = [layers.RandomBrightness(0.1), layers.Rescaling(1 / 255)]
    model = stack((16, 16, 3), *first, *convolutions(), softmax(3))
    return training(classifier(model), data._replace(train=batches(data.train, 64)), 6)


def question_classifier_stops_early(folder):
    """A text classifier with dropout and early stopping."""
    model = classifier(text_model(layers.Dropout(0.2), softmax(6)), SPARSE, Adam(0.01))
    stop = keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True)
    return training(model, questions(folder), 6, callbacks=[stop])


def small_transformer(folder):
    """One attention block over words, with logits and AdamW."""
    inputs = keras.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(VOCABULARY, 16)(inputs)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))
    model = keras.Model(inputs, layers.Dense(6)(layers.GlobalAveragePooling1D()(x)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model = classifier(model, loss, AdamW(2e-3))
    return training(model, questions(folder), 3, untrained=True)


def forecaster_in_time_order(folder):
    """An LSTM is trained on overlapping windows, without shuffling."""
    model = compiled(forecaster(), "mse", Adam(0.01, clipnorm=1))
    return training(model, demand(), 8, shuffle=False)


def sensor_classifier(folder):
    """A one-dimensional convolution classifies recordings."""
    return training(classifier(sensor_model()), vibrations(), 14, untrained=True)


def price_and_sale_heads(folder):
    """A regression and a classification share a trunk."""
    return training(
        compiled(two_heads(), {"price": "mse", "sold": BINARY}), sales(), 12
    )


def denoising_autoencoder(folder):
    """Noisy digits are mapped to their grey levels by cross-entropy."""
    data = Split(*((x, x) for x, _ in digits(flat=True)))
    hidden = [layers.GaussianNoise(0.1), relu(48), layers.Dense(16), relu(48)]
    model = stack((64,), *hidden, layers.Dense(64, "sigmoid"))
    return training(compiled(model, BINARY), data, 16)


def variational_autoencoder(folder):
    """A VAE has no targets and no compiled loss."""
    model = compiled(VariationalAutoencoder(), None)
    return Case(model, digits(flat=True).train[0], {"epochs": 14})


def segmentation_with_dice_loss(folder):
    """A mask with a small foreground is predicted pixel by pixel."""
    model = stack(
        (12, 12, 1),
        layers.Rescaling(2, -1),
        layers.Conv2D(8, 3, padding="same", activation="relu"),
        layers.Conv2D(1, 3, padding="same", activation="sigmoid"),
    )
    model = compiled(model, keras.losses.Dice(), Adam(0.01))
    return training(model, squares(), 10, batch_size=32)


def subclassed_with_cosine_schedule(folder):
    """A residual model warms up, and then decays its rate to nothing."""
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, 184, warmup_target=0.01, warmup_steps=20
    )
    model = Residual(softmax(10), layers.BatchNormalization(momentum=0.9))
    return training(classifier(model, SPARSE, Adam(schedule)), digits(flat=True), 12)


def multilabel_attributes(folder):
    """Three independent tags get a sigmoid each."""
    data = digits(flat=True).map_y(
        lambda y: np.c_[y % 2, y > 4, np.isin(y, [0, 6, 8, 9])].astype("float32")
    )
    return training(compiled(mlp(64, 3, "sigmoid"), BINARY), data, 12, untrained=True)


def next_word_model(folder):
    """A small language model predicts each token, with the padding masked."""
    words = questions(folder).map_x(lambda x: np.where(x < 150, x, 1))
    data = Split(*((x[:, :-1], x[:, 1:]) for x, _ in words))
    embedding = layers.Embedding(150, 16, mask_zero=True)
    recurrent = layers.SimpleRNN(24, return_sequences=True)
    model = stack((LENGTH - 1,), embedding, recurrent, softmax(150))
    return training(compiled(model, SPARSE, Adam(0.01)), data, 4)


# Healthy models that look suspicious


def raw_table_with_normalization(folder):
    """Columns in the thousands are scaled by an adapted layer in a nested model."""
    data = split(*datasets.load_breast_cancer(return_X_y=True))
    normalization = layers.Normalization()
    normalization.adapt(data.train[0])
    model = stack((30,), stack((30,), normalization), mlp(30, 1, "sigmoid"))
    return training(classifier(model, BINARY, Adam()), data, 12, untrained=True)


def dollars_with_rescaled_output(folder):
    """Targets are in dollars, and so is the last layer's output."""
    data = houses().map_y(lambda y: 350_000 + 70_000 * y)
    model = stack((6,), mlp(6, 1), layers.Rescaling(70_000, 350_000))
    return training(compiled(model, "mse"), data, 12)


def converged_on_noisy_labels(folder):
    """The loss levels off high, at the noise of the labels."""
    model = stack((8,), relu(12), layers.Dense(1, "sigmoid"))
    model = classifier(model, BINARY, Adam(0.01))
    return training(model, customers(8000, noise=3), 14, batch_size=256)


def rare_class_with_weights(folder):
    """The 2% of positives are weighted up."""
    model = compiled(mlp(6, 1, "sigmoid"), BINARY, metrics=[keras.metrics.AUC()])
    weights = {0: 0.51, 1: 21.5}
    return training(model, mammography(folder), 6, batch_size=256, class_weight=weights)


def head_on_frozen_base(folder):
    """Most of the weights are frozen, and were pretrained."""
    base = pretrained_base(folder)
    model = stack((16, 16, 3), layers.Rescaling(1 / 255), base, softmax(3))
    return training(classifier(model), new_photos(folder), 8)


def fine_tuning_at_a_low_rate(folder):
    """A base is unfrozen under a trained head, and the loss moves but little."""
    data = new_photos(folder).map_x(lambda x: x / 255)
    base = pretrained_base(folder)
    model = classifier(stack((16, 16, 3), base, softmax(3)))
    model.fit(*data.train, epochs=6, verbose=0)
    base.trainable = True
    return training(classifier(model, optimizer=Adam(5e-5)), data, 5)


def gaussian_likelihood_below_zero(folder):
    """A negative log-likelihood of a density rightly falls below zero."""

    def gaussian_loss(y_true, y_pred):
        mean, log_scale = y_pred[:, :1], y_pred[:, 1:]
        return log_scale + 0.5 * ops.square((y_true - mean) * ops.exp(-log_scale))

    return training(compiled(mlp(6, 2), gaussian_loss), houses(), 12)


def adadelta_at_rate_one(folder):
    """A learning rate of 1 is the one of Adadelta's paper."""
    model = classifier(digit_cnn(), optimizer=keras.optimizers.Adadelta(1.0))
    return training(model, digits(), 12, untrained=True, batch_size=32)


def hinge_loss_on_signed_labels(folder):
    """Labels of -1 and 1 meet a linear output and a hinge loss."""
    data = customers().map_y(lambda y: (2.0 * y[:, None] - 1).astype("float32"))
    return training(compiled(mlp(8, 1), "hinge"), data, 10)


def sorted_rows_shuffled_by_fit(folder):
    """The arrays are sorted by class, but `fit` shuffles and validates elsewhere."""
    data = vibrations()
    rows = take(data.train, np.argsort(data.train[1], kind="stable"))
    return training(classifier(sensor_model()), data._replace(train=rows), 16)


def missing_targets_masked_by_loss(folder):
    """Gaps in a series' future are NaN, and the loss leaves them out."""

    def masked_error(y_true, y_pred):
        is_known = ops.logical_not(ops.isnan(y_true))
        error = ops.where(is_known, ops.nan_to_num(y_true) - y_pred, 0.0)
        return ops.sum(ops.square(error)) / ops.sum(ops.cast(is_known, "float32"))

    data = demand(horizon=4).map_y(
        lambda y: np.where(rng().random(y.shape) < 0.1, np.float32("nan"), y)
    )
    model = stack((16, 1), layers.Flatten(), relu(), layers.Dense(4))
    return training(compiled(model, masked_error), data, 12)


def persistent_series(folder):
    """Today's level all but equals tomorrow's, and is rightly a feature."""
    level = np.zeros(3000)
    for day, step in enumerate(rng().normal(0, 0.2, 2999)):
        level[day + 1] = 0.98 * level[day] + step
    windows = np.lib.stride_tricks.sliding_window_view(level, 6)
    data = split(windows[:, :5], windows[:, 5:], shuffle=False)
    return training(compiled(mlp(5, 1), "huber"), data, 10)


def dropout_and_label_smoothing(folder):
    """Strong regularization keeps the training loss far above the validation loss."""
    model = stack(
        (64,), layers.Dropout(0.2), relu(96), layers.Dropout(0.5), softmax(10)
    )
    loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.1)
    return training(classifier(model, loss), digits(flat=True).map_y(one_hot), 16)


def recommender_on_large_ids(folder):
    """Inputs in the hundreds are identifiers, looked up in embeddings."""
    ids = np.stack(np.divmod(rng().choice(300 * 100, 15_000, replace=False), 100), 1)
    users, items = rng(1).normal(size=(300, 2)), rng(2).normal(size=(100, 2))
    taste = 0.6 * (users[ids[:, 0]] * items[ids[:, 1]]).sum(1, keepdims=True)
    data = split(ids, taste + rng(3).normal(0, 0.3, taste.shape))
    inputs = keras.Input((2,), dtype="int32")
    user = layers.Embedding(300, 3)(inputs[:, 0])
    item = layers.Embedding(100, 3)(inputs[:, 1])
    model = keras.Model(inputs, layers.Dot(1)([user, item]))
    data = data.map_x(lambda x: x.astype("int32"))
    return training(compiled(model, "mse", Adam(0.02)), data, 8, batch_size=256)


def zero_initialized_head_on_counts(folder):
    """A Poisson model starts from a head of zeros, so its first output is constant."""
    data = houses().map_y(lambda y: rng().poisson(np.exp(0.6 * y)).astype("float32"))
    head = layers.Dense(1, "exponential", kernel_initializer="zeros")
    model = compiled(stack((6,), relu(16), head), "poisson")
    return training(model, data, 12, untrained=True)


MISTAKES = [
    adam_at_one_half,
    fine_tuning_rate_from_scratch,
    softmax_over_one_unit,
    labels_one_and_two,
    sigmoid_forecasts_signed_series,
    prices_in_dollars,
    validation_split_of_sorted_images,
    whole_model_frozen,
    validation_cut_from_training_rows,
    inputs_shuffled_without_labels,
    raw_pixels_with_sgd,
    missing_values_left_in,
    deep_sigmoid_stack,
    rare_class_ignored,
    text_model_trained_too_long,
    warmup_to_a_mistyped_peak,
    decay_per_step_not_per_epoch,
    custom_loss_broadcasts,
    relu_on_one_signed_output,
    one_target_drowns_the_other,
    pressure_in_hectopascals,
    shuffle_buffer_too_small,
    random_embedding_frozen,
    slow_statistics_in_subclass,
    oversampled_before_the_split,
    refund_column_gives_label_away,
    one_raw_column_in_second_input,
    rescaled_twice_before_frozen_base,
    brightness_after_rescaling,
    logarithm_of_a_few_zeros,
]

HEALTHY = [
    iris_first_model,
    logistic_regression,
    digits_with_validation_split,
    augmented_photos_from_dataset,
    question_classifier_stops_early,
    small_transformer,
    forecaster_in_time_order,
    sensor_classifier,
    price_and_sale_heads,
    denoising_autoencoder,
    variational_autoencoder,
    segmentation_with_dice_loss,
    subclassed_with_cosine_schedule,
    multilabel_attributes,
    next_word_model,
    raw_table_with_normalization,
    dollars_with_rescaled_output,
    converged_on_noisy_labels,
    rare_class_with_weights,
    head_on_frozen_base,
    fine_tuning_at_a_low_rate,
    gaussian_likelihood_below_zero,
    adadelta_at_rate_one,
    hinge_loss_on_signed_labels,
    sorted_rows_shuffled_by_fit,
    missing_targets_masked_by_loss,
    persistent_series,
    dropout_and_label_smoothing,
    recommender_on_large_ids,
    zero_initialized_head_on_counts,
]
