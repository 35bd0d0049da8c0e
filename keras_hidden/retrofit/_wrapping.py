"""Puts kernel wrappers on, and takes them off."""

from collections.abc import Callable

import keras

from keras_hidden._core import checks
from keras_hidden._core.model import copying, kernel_layout, walk
from keras_hidden._core.model.copying import Swap
from keras_hidden._core.model.layer_kinds import WrapsKernels, nest, unwrap
from keras_hidden._core.typing import Layer
from keras_hidden.layers import ContractivePenalty, DropConnect, Shakeout, WordDropout
from keras_hidden.retrofit import _idle, _selection


def _works_on_kernel(layer: Layer) -> bool:
    """Whether it reads or assigns the kernel of a layer in it, by itself."""
    return isinstance(layer, keras.layers.SpectralNormalization | ContractivePenalty)


def wrap(
    model: keras.Model,
    wrapper: Callable[[Layer], Layer],
    where: walk.Selection = None,
    *,
    layers: walk.Selection = None,
) -> keras.Model:
    """Gives a copy with layers wrapped. A wrapper takes the name of its layer.

    Weight normalization and DropConnect leave the predictions as they were. Spectral
    normalization rescales each kernel, and so changes them.

    Args:
        model: As for `replace_dropout`.
        wrapper: `kh.layers.WeightNormalization`, `SpectralNormalization`, `DropConnect`
            or `Shakeout`, or a function that gives one of them around a layer, or
            `WordDropout` around an embedding.
        layers: By default, the dense and convolution layers that are not frozen, also
            those in attention. It can also select recurrent layers and embeddings.
        where: Another name for `layers`.

    Example:
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
        >>> noisy = kh.retrofit.wrap(model, lambda x: kh.layers.DropConnect(x, 0.1))
        >>> np.allclose(noisy(np.ones((1, 4))), model(np.ones((1, 4))))
        True
    """
    where = _selection.either(layers, where)
    rule = "a wrapper class of `kh.layers`, or a function that gives such a wrapper"
    if wrapper is keras.layers.SpectralNormalization:
        fix = "Use `kh.layers.SpectralNormalization`."
        raise checks.invalid("wrapper", rule, wrapper, fix)
    if isinstance(wrapper, keras.Layer) or not callable(wrapper):
        raise checks.invalid("wrapper", rule, wrapper)

    def wrapped(layer: Layer) -> Swap:
        inner = copying.copy(layer)
        inner.name = f"{layer.name}_wrapped"
        new = wrapper(inner)
        drops_words = isinstance(new, WordDropout) and new.layer is inner
        wraps_kernels = isinstance(new, WrapsKernels) and unwrap(new) is unwrap(inner)
        if not (drops_words or wraps_kernels):
            raise checks.invalid("wrapper", rule, wrapper)
        if type(new) in map(type, nest(inner)):
            raise ValueError(
                f"Layer {layer.name!r} has a {type(new).__name__} already. Leave it "
                "out with `layers=`."
            )
        new.name = layer.name
        new.build(copying.input_shape(layer))
        return Swap.like(new)

    kinds = kernel_layout.LINEAR if where is None else kernel_layout.WITH_KERNELS
    chosen = _selection.choose(
        model,
        where,
        lambda layer: isinstance(unwrap(layer), kinds) and layer.built,
        "layer with a kernel",
        resists=_selection.own_matrices,
        is_closed=_works_on_kernel,
    )
    result = copying.copy(model, chosen, wrapped)
    noisy = (DropConnect, Shakeout, WordDropout)
    if any(isinstance(layer, noisy) for layer in walk.all_layers(result)):
        _idle.warn_if_never_training(model, chosen)
    return result


def fold(model: keras.Model) -> keras.Model:
    """Gives a copy without kernel wrappers that predicts the same, for deployment.

    Example:
        >>> layer = kh.layers.SpectralNormalization(keras.layers.Dense(2))
        >>> model = keras.Sequential([keras.Input((4,)), layer])
        >>> type(kh.retrofit.fold(model).layers[0]).__name__
        'Dense'
    """
    chosen = _selection.choose(
        model, model, lambda layer: isinstance(layer, WrapsKernels), "kernel wrapper"
    )
    return copying.copy(model, chosen, lambda layer: Swap.like(layer.fold()))
