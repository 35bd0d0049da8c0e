"""The made-up data and models on which the scripts of `recommend` run."""

import textwrap

_USUAL_DATA = {
    "dense": "table",
    "convolutional": "images",
    "recurrent": "series",
    "transformer": "text",
}
INPUTS = {
    "images": 'np.random.randint(0, 256, (64, 16, 16, 3), "uint8")',
    "text": "np.random.randint(1, 100, (64, 12))  # Token ids.",
    "series": 'np.random.normal(size=(64, 10, 8)).astype("float32")',
    "table": 'np.random.normal(size=(64, 20)).astype("float32")',
}
_START = """\
import keras
import numpy as np
from keras import layers

import keras_hidden as kh

# Stand-ins for your data.
x = {inputs}
y = np.arange(64) // 48


def classifier(*hidden):
    stem = [{stem}]
    model = keras.Sequential([*stem, *hidden, layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model

"""
_BLOCK = """
class Block(keras.Layer):
    def __init__(self, layer_scale=1.0, **kwargs):
        super().__init__(**kwargs)
        self.norms = [layers.LayerNormalization() for _ in range(2)]
        self.scales = [kh.layers.LayerScale(layer_scale) for _ in range(2)]
        self.attention = layers.MultiHeadAttention(2, 8)
        self.wide, self.narrow = layers.Dense(32, "gelu"), layers.Dense(16)

    def call(self, x):
        normalized = self.norms[0](x)
        x = x + self.scales[0](self.attention(normalized, normalized))
        return x + self.scales[1](self.narrow(self.wide(self.norms[1](x))))

"""
_HIDDEN = {
    "dense": 'layers.Dense(64, "relu")',
    "convolutional": 'layers.Conv2D(16, 3, activation="relu"), layers.Flatten()',
    "recurrent": "layers.LSTM(32)",
    "transformer": "Block(), layers.GlobalAveragePooling1D()",
}


def _stem(architecture: str, kind: str) -> list[str]:
    """The layers that bring this kind of data into the shape for this architecture."""
    stem = []
    if kind == "images":
        stem.append("Rescaling(1 / 255)")
    if kind == "text":
        stem.append("Embedding(100, 16)")
    if architecture == "dense":
        return stem if kind == "table" else [*stem, "Flatten()"]
    if kind == "table":
        stem.append("Reshape((20, 1))")
    if kind == "images" and architecture != "convolutional":
        stem += ["Conv2D(16, 4, strides=4)", "Reshape((16, 16))"]
    if architecture == "transformer" and kind in ("series", "table"):
        stem.append("Dense(16)")
    return stem


def script(architecture: str, kind: str | None, code: str, dropout: bool) -> str:
    """`code` after all that it needs. If it builds no model, it is given one.

    That one has a dropout layer if `dropout` is true.
    """
    kind = kind or _USUAL_DATA[architecture]
    stem = ["keras.Input(x.shape[1:])"]
    stem += [f"layers.{layer}" for layer in _stem(architecture, kind)]
    listed = ", ".join(stem)
    if len(listed) > 75:
        listed = "".join(f"\n        {layer}," for layer in stem) + "\n    "
    start = _START.format(inputs=INPUTS[kind], stem=listed)
    if architecture == "transformer":
        start += _BLOCK
    code = textwrap.dedent(code)
    if "classifier(" not in code:
        hidden = _HIDDEN[architecture] + (", layers.Dropout(0.1)" if dropout else "")
        code = (
            f"\nhidden = [{hidden}]\nmodel = classifier(*hidden)\n\n"
            f"# From here on, your own model and data will do.{code}"
        )
    if kind != "images":
        code = code.replace("2D(", "1D(")
    return start + code
