"""Tells from a model alone how it is built, and what kind of data it reads."""

import re
from typing import Any

import keras
from keras import layers, tree

from keras_hidden._core.model import (
    kernel_layout,
    layer_kinds,
    model_outputs,
    tasks,
    walk,
)

# A transformer may have a few convolutions, and a convolutional net some attention.
_CONVOLUTIONS_PER_ATTENTION = 3
# Convolutional nets have gates by these names, which compare no positions.
_GATE = re.compile("channel|spatial|squeeze|gate|pool", re.IGNORECASE)
_QUERY = re.compile(r"(^|_)(w?q|query|qkv|c_attn)(_|$)", re.IGNORECASE)
_PRODUCTS = {"Dot", "Einsum", "Matmul"}
_SMALLEST_IMAGE = 8


def architecture(model: keras.Layer) -> str:
    """One of `"dense"`, `"convolutional"`, `"recurrent"` and `"transformer"`."""
    parts = walk.all_layers(model)
    if any(isinstance(layer, layers.RNN) for layer in parts):
        return "recurrent"
    kernels = [layer.kernel_size for layer in parts if hasattr(layer, "kernel_size")]
    # A transformer's dense layers are often written as convolutions of size 1.
    wide = [size for size in kernels if set(tree.flatten(size)) != {1}]
    attentions = sum(map(_count_attention, parts))
    if attentions and len(wide) <= _CONVOLUTIONS_PER_ATTENTION * attentions:
        return "transformer"
    return "convolutional" if kernels else "dense"


def _count_attention(layer: keras.Layer) -> int:
    """How often the layer itself computes attention, apart from the layers in it."""
    if isinstance(layer, keras.Function):
        names = [type(operation).__name__ for operation in layer.operations]
        products = sum(name in _PRODUCTS for name in names)
        written_out = min(names.count("Softmax"), products // 2)
        return written_out + names.count("DotProductAttention")
    inner = walk.all_layers(layer)[1:]
    return int(_is_attention(layer) and not any(map(_is_attention, inner)))


def _is_attention(layer: keras.Layer) -> bool:
    """Keras's by its class; any other by its name, or by a projection for queries."""
    if isinstance(layer, (*layer_kinds.MULTI_HEAD, layers.Attention)):
        return True
    name = type(layer).__name__
    if "Attention" in name or "Transformer" in name:
        return not _GATE.search(name)
    return any(
        _QUERY.search(attribute) and isinstance(value, keras.Layer | keras.Variable)
        for attribute, value in vars(layer).items()
    )


def data_kind(model: keras.Layer) -> str | None:
    """One of `"images"`, `"text"`, `"series"` and `"table"`, or `None` if unknown.

    Text includes token ids, and images include clips and volumes. Of several inputs,
    images count first, then text, then series.
    """
    parts = walk.all_layers(model)
    shapes = _input_shapes(model)
    ranks = {len(shape) for shape in shapes}
    widths = {
        len(layer.kernel_size)
        for layer in parts
        if isinstance(getattr(layer, "kernel_size", None), tuple | list)
    }
    is_recurrent = any(isinstance(layer, layers.RNN) for layer in parts)
    reads_steps = is_recurrent or 1 in widths
    if max(ranks, default=0) >= 4:
        return "images"
    if _takes_strings(model) or _embeds_tokens(parts, shapes, reads_steps):
        return "text"
    # The model gives flat or grey images their axes, or has not been built.
    if widths & {2, 3}:
        return "images"
    if 3 in ranks:
        is_grey = architecture(model) == "dense" and any(map(_is_square, shapes))
        return "images" if is_grey else "series"
    if reads_steps:
        return "series"
    return "table" if shapes else None


def _takes_strings(model: keras.Layer) -> bool:
    """Whether the model, or its preprocessor, cuts texts into tokens."""
    for task in tasks.tasks_in(model):
        if getattr(getattr(task, "preprocessor", None), "tokenizer", None) is not None:
            return True
    return any(isinstance(x, layers.TextVectorization) for x in walk.all_layers(model))


def may_be_classifier(model: keras.Layer) -> bool:
    """Whether it may give one class for each example."""
    outputs = tree.flatten(getattr(model, "outputs", None) or [])
    if len(outputs) > 1 or any(len(output.shape) != 2 for output in outputs):
        return False
    reading = model_outputs.reading_by_loss(getattr(model, "loss", None))
    return reading is None or reading.kind != "regression"


def has_dropout(model: keras.Layer) -> bool:
    kinds = layer_kinds.DROPOUT
    return any(isinstance(x, kinds) and x.rate > 0 for x in walk.all_layers(model))


def has_room_for_dropout(model: keras.Layer) -> bool:
    """Whether it has no dropout yet, and a trainable layer after a hidden one."""
    kinds = kernel_layout.WITH_KERNELS
    kernels = [layer for layer in walk.all_layers(model) if isinstance(layer, kinds)]
    learns = any(isinstance(x, kernel_layout.LINEAR) and x.trainable for x in kernels)
    return len(kernels) > 1 and learns and not has_dropout(model)


def single_input_shape(model: keras.Layer) -> tuple[int | None, ...] | None:
    """With the batch axis; `None` if the model has several inputs, or does not say."""
    shapes = _input_shapes(model)
    return shapes[0] if len(shapes) == 1 else None


def _embeds_tokens(parts: list[Any], shapes: list[Any], reads_steps: bool) -> bool:
    """Embeddings also serve for positions, and for the categories of a table."""
    embeddings = [layer for layer in parts if isinstance(layer, layers.Embedding)]
    if not embeddings or not shapes:
        return bool(embeddings)
    rows = [shape for shape in shapes if len(shape) == 2 and shape[1] != 1]
    embedded = [shape for layer in embeddings for shape in _input_shapes(layer)]
    lengths = {shape[1] for shape in embedded if len(shape) == 2}
    tokens = [shape for shape in rows if shape[1] is None or shape[1] in lengths]
    if not tokens:
        # An embedding that its owner has built does not know what it receives.
        return not embedded and len(rows) == len(shapes)
    is_pooled = any(isinstance(x, layers.GlobalAveragePooling1D) for x in parts)
    is_masked = any(layer.mask_zero for layer in embeddings)
    return len(tokens) == len(shapes) or reads_steps or is_pooled or is_masked


def _input_shapes(layer: keras.Layer) -> list[tuple[int | None, ...]]:
    """Those that it declares or was built for, with the batch axis."""
    if inputs := getattr(layer, "inputs", None):
        return [tuple(x.shape) for x in inputs]
    return _shapes_in(layer.get_build_config() or {})


def _shapes_in(value: Any) -> list[tuple[int | None, ...]]:
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, tuple | list) or not value:
        return []
    if all(size is None or isinstance(size, int) for size in value):
        return [tuple(value)]
    return [shape for part in value for shape in _shapes_in(part)]


def _is_square(shape: tuple[int | None, ...]) -> bool:
    return (
        len(shape) == 3 and shape[1] == shape[2] and (shape[1] or 0) >= _SMALLEST_IMAGE
    )
