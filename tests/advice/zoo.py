"""Models with one planted fault each, and healthy ones. Each gives (model, data)."""

import keras
import numpy as np
import tensorflow as tf
from keras import applications, layers
from sklearn.datasets import load_digits, load_sample_images

import keras_hidden as kh
from tests.support import normal

SPARSE = "sparse_categorical_crossentropy"
LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
Y = np.arange(128) % 4
TABLE, SERIES = normal(128, 20), normal(128, 30, 6)
DIGITS = load_digits().images[:128, ..., None].astype("float32") / 16
TOKENS = np.random.default_rng(0).integers(1, 200, (128, 12)) * (
    np.arange(12) < 5 + Y[:, None]
)


def photographs(size):
    china, flower = load_sample_images().images
    crops = [
        photo[i * 25 :, i * 50 :][:size, :size]
        for photo in (china, flower)
        for i in range(8)
    ]
    return np.array(crops, "float32")


def finish(x, body, activation="softmax", loss=SPARSE, y=Y, batch=None, units=4):
    inputs = keras.Input(x.shape[1:], dtype=x.dtype.name)
    hidden = body(inputs) if callable(body) else keras.Sequential(body)(inputs)
    model = keras.Model(inputs, layers.Dense(units, activation)(hidden))
    model.compile("sgd", loss)
    return model, tf.data.Dataset.from_tensor_slices((x, y)).batch(
        batch
    ) if batch else (x, y)


def noise(stddev):
    return keras.initializers.RandomNormal(stddev=stddev)


def dense(
    depth, activation="relu", start=lambda: "glorot_uniform", width=128, **options
):
    return [
        layers.Dense(width, activation, kernel_initializer=start(), **options)
        for _ in range(depth)
    ]


def convolutions(depth, start=lambda: "he_normal", norm=False, **options):
    stages = []
    for _ in range(depth):
        stages.append(
            layers.Conv2D(32, 3, padding="same", kernel_initializer=start(), **options)
        )
        stages += [layers.BatchNormalization()] * norm + [layers.ReLU()]
    return [*stages, layers.Flatten()]


def residual(x):
    x = layers.Dense(64)(x)
    for _ in range(20):
        x = x + keras.Sequential(dense(2, start=lambda: "he_normal", width=64))(x)
    return x


def attention(x, blocks=2, norm=True, start="glorot_uniform"):
    x = (
        layers.Embedding(200, 32, mask_zero=True)(x)
        if "int" in x.dtype
        else layers.Dense(32)(x)
    )
    for _ in range(blocks):
        x = x + layers.MultiHeadAttention(2, 16, dropout=0.1, kernel_initializer=start)(
            x, x
        )
        x = layers.LayerNormalization()(x) if norm else x
        x = x + layers.Dense(32)(layers.Dense(64, "gelu")(x))
    return layers.GlobalAveragePooling1D()(x)


def with_nan():
    model, data = finish(TABLE, [*dense(1), layers.Dense(8, name="broken"), *dense(1)])
    model.layers[1].get_layer("broken").kernel.assign(np.full((128, 8), np.nan))
    return model, data


def application(name, scale=1.0, shift=0.0):
    model = getattr(applications, name)(
        weights=None, input_shape=(64, 64, 3), classes=4
    )
    model.compile("sgd", SPARSE)
    return model, (photographs(64) * scale + shift, Y[:16])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = dense(2, None), layers.Dense(4)

    def call(self, x):
        for layer in self.hidden:
            x = keras.ops.relu(layer(x))
        return self.head(x)


def two_inputs(scale):
    a, b = keras.Input((20,)), keras.Input((20,))
    both = layers.Concatenate()([layers.Dense(32, "relu")(one) for one in (a, b)])
    model = keras.Model(
        [a, b], [layers.Dense(4, "softmax")(both), layers.Dense(1)(both)]
    )
    model.compile("sgd", [SPARSE, "mse"])
    return model, ([TABLE, scale * TABLE[::-1]], [Y, TABLE[:, 0]])


MINUS = keras.initializers.Constant(-6)
RARE = 1 * (np.arange(2000) % 40 == 0)

FAULTY = {
    "vanishing_signal glorot": lambda: finish(DIGITS.reshape(128, 64), dense(30)),
    "vanishing_signal sigmoid": lambda: finish(TABLE, dense(12, "sigmoid")),
    "vanishing_signal convolutional": lambda: finish(
        DIGITS, convolutions(7, lambda: noise(0.01))
    ),
    "vanishing_signal recurrent": lambda: finish(
        SERIES, [layers.GRU(16, kernel_initializer=noise(1e-6))]
    ),
    "exploding_signal dense": lambda: finish(TABLE, dense(6, start=lambda: noise(1))),
    "exploding_signal residual": lambda: finish(TABLE, residual),
    "exploding_signal recurrent": lambda: finish(
        SERIES, [layers.SimpleRNN(64, "relu", recurrent_initializer=noise(0.4))]
    ),
    "exploding_signal attention": lambda: finish(
        SERIES, lambda x: attention(x, 3, False, noise(1))
    ),
    "dead_units dense": lambda: finish(
        TABLE, dense(1) + dense(1, bias_initializer=MINUS) + dense(1)
    ),
    "dead_units convolutional": lambda: finish(
        DIGITS, convolutions(1, bias_initializer=MINUS)
    ),
    "saturated_units dense": lambda: finish(TABLE, dense(3, "tanh", lambda: noise(1))),
    "saturated_units recurrent": lambda: finish(
        SERIES, [layers.SimpleRNN(32, kernel_initializer=noise(5))]
    ),
    "unscaled_input table": lambda: finish(
        TABLE * np.r_[1e4, np.ones(19)].astype("float32"), dense(2, "tanh")
    ),
    "unscaled_input pixels": lambda: finish(255 * DIGITS, convolutions(2)),
    "unscaled_input twice": lambda: finish(
        DIGITS, [layers.Rescaling(1 / 255), *convolutions(2)]
    ),
    "unscaled_input recurrent": lambda: finish(100 * SERIES + 300, [layers.LSTM(16)]),
    "unscaled_input second": lambda: two_inputs(500),
    "unscaled_input bidirectional": lambda: finish(
        100 * SERIES, [layers.Bidirectional(layers.LSTM(4))]
    ),
    "unscaled_input attention": lambda: finish(
        100 * SERIES,
        lambda x: layers.Flatten()(x + layers.MultiHeadAttention(2, 4)(x, x)),
    ),
    "unscaled_input state": lambda: finish(
        100 * SERIES, lambda x: layers.GRU(4)(x, initial_state=layers.GRU(4)(x))
    ),
    "class_imbalance dataset": lambda: finish(
        normal(2000, 5), dense(1), y=RARE, batch=100
    ),
    "class_imbalance sequences": lambda: finish(
        normal(2000, 2, 2), [layers.Flatten()], y=RARE
    ),
    "non_finite weights": with_nan,
    "small_batch_normalization": lambda: finish(
        DIGITS, convolutions(2, norm=True), batch=2
    ),
    "class_imbalance": lambda: finish(
        normal(2000, 5), dense(1), "sigmoid", "bce", RARE, units=1
    ),
    "unstable_loss softmax": lambda: finish(TOKENS, attention, "softmax", LOGITS),
    "unstable_loss logits": lambda: finish(DIGITS, convolutions(1), None),
}
HEALTHY = {
    "he": lambda: finish(DIGITS.reshape(128, 64), dense(30, start=lambda: "he_normal")),
    "narrow": lambda: finish(TABLE, dense(8, start=lambda: "he_normal", width=16)),
    "tanh": lambda: finish(TABLE, dense(10, "tanh"), None, LOGITS),
    "selu": lambda: finish(TABLE, dense(20, "selu", lambda: "lecun_normal")),
    "regression": lambda: finish(TABLE, dense(2), None, "mse", TABLE.sum(1), units=1),
    "binary": lambda: finish(
        TABLE, dense(2, "sigmoid"), "sigmoid", "bce", Y > 2, units=1
    ),
    "subclassed": lambda: (Subclassed(), TABLE),
    "two inputs": lambda: two_inputs(1),
    "rescaled": lambda: finish(
        (255 * DIGITS).astype("uint8"), [layers.Rescaling(1 / 255), *convolutions(3)]
    ),
    "batch norm": lambda: finish(DIGITS, convolutions(4, norm=True), batch=32),
    "fixup": lambda: finish(
        DIGITS,
        [
            layers.Conv2D(8, 3),
            *(kh.layers.FixupBlock(8, 6) for _ in range(6)),
            layers.Flatten(),
        ],
    ),
    "wrapped": lambda: finish(
        TABLE, [kh.layers.WeightNormalization(one) for one in dense(3)]
    ),
    "lstm": lambda: finish(
        TOKENS,
        [
            layers.Embedding(200, 16),
            layers.LSTM(16, return_sequences=True),
            layers.LSTM(16),
        ],
    ),
    "bidirectional": lambda: finish(
        SERIES,
        [layers.TimeDistributed(layers.Dense(8)), layers.Bidirectional(layers.GRU(8))],
    ),
    "np-rnn": lambda: finish(
        SERIES,
        [
            layers.SimpleRNN(
                32, "relu", recurrent_initializer=kh.initializers.PositiveDefinite()
            )
        ],
    ),
    "attention": lambda: finish(TOKENS, attention),
}
APPLICATIONS = {
    "ResNet50": lambda: application("ResNet50", 1, -115),
    "MobileNetV2": lambda: application("MobileNetV2", 1 / 127.5, -1),
    "MobileNetV3Small": lambda: application("MobileNetV3Small"),
    "EfficientNetB0": lambda: application("EfficientNetB0"),
    "DenseNet121": lambda: application("DenseNet121", 1 / 64, -2),
    "VGG16": lambda: application("VGG16", 1 / 64, -2),
}
