"""Monte Carlo dropout, and test-time augmentation."""

from collections.abc import Callable
from typing import Any

import keras

from keras_hidden._core import checks, seeds
from keras_hidden._core.model import model_outputs, tasks, walk
from keras_hidden.uncertainty import _passes
from keras_hidden.uncertainty._augmenter import Augmenter
from keras_hidden.uncertainty._ensemble import Ensemble
from keras_hidden.uncertainty._prediction import Predictions


def mc_predict(
    model: keras.Model,
    data: Any,
    samples: int = 30,
    seed: int | None = None,
    batch_size: int | None = None,
    outputs: model_outputs.Outputs = "auto",
    *,
    layers: walk.Selection = None,
    augment: Callable[[Any], Any] | None = None,
    return_samples: bool = False,
    verbose: int = 1,
) -> Predictions:
    """Predicts many times with dropout on, to tell how sure a model is.

    With the probabilities `p_t` of the passes, the mean is `p = mean(p_t)`, the
    entropy `H(p)`, and the mutual information `H(p) - mean(H(p_t))`. Logits become
    probabilities before they are averaged.

    All dropout in the model draws masks: ours, Keras's dropout layers, the dropout of
    its attention and recurrent layers, and the stochastic depth of its models and of
    keras-hub's. Normalization, augmentation and `GaussianNoise` stay in inference
    mode, and the model is left as it was. Of an `Ensemble`, every member makes
    `samples` passes, and all are pooled.

    The paper's variance for regression adds the noise of the data, `1 / tau`. Here
    `variance` is that of the passes alone, and the metrics take `noise_variance`.

    Classes of your own named `DropPath` or `StochasticDepth` count as dropout. Keras
    builds `ConvNeXtTiny` and its siblings without stochastic depth.

    Args:
        model: A trained model. A task's preprocessor is applied, as in `predict`.
        data: What `fit` takes. Labels are ignored, and a dataset is read once.
        samples: The number of passes.
        seed: Makes the result repeatable, for the same batch size.
        batch_size: The most examples to run at once. By default a dataset's own
            batch size, and for arrays up to 256; fewer for large ones or a task.
        outputs: What the model puts out: `"softmax"`, `"logits"`, `"sigmoid"`,
            `"sigmoid_logits"` or `"regression"`, or a list or dict with one for each
            output. `"auto"` reads the last activation and the compiled loss.
        layers: Keeps dropout to these layers: a name, a layer, a class or a
            predicate, or a list of them. Layers of your own classes that are chosen
            here run with `training=True`. With `augment`, `[]` turns dropout off.
        augment: An augmentation layer, ours or Keras's, or a function of a batch of
            inputs in NumPy. Each pass gets a new draw, before any preprocessor, and
            the model needs no dropout. Outputs per pixel are put back in place after
            flips and quarter turns; other moves are refused for them.
        return_samples: Whether to keep every pass, as `samples` of the result. Only
            then does memory grow with their number.
        verbose: 0 hides the progress bar.

    Returns:
        A `Prediction`, with the NumPy arrays `mean`, `variance`, `entropy` and
        `mutual_information`; the last two are `None` for regression. For several
        outputs, a list or dict of them.

    Raises:
        ValueError: If nothing is random, the meaning of the outputs cannot be told,
            or `augment` mixes examples.

    Example:
        >>> model = keras.Sequential(
        ...     [keras.layers.Dropout(0.5), keras.layers.Dense(3, "softmax")]
        ... )
        >>> result = kh.uncertainty.mc_predict(model, np.ones((5, 8)), verbose=0)
        >>> result.mean.shape, result.mutual_information.shape
        ((5, 3), (5,))

    Reference:
        Gal and Ghahramani, 2016, https://arxiv.org/abs/1506.02142
        Mobiny, Nguyen, Moulik, Garg and Wu, 2019, https://arxiv.org/abs/1906.04569
    """
    walk.check_model(model)
    fix = "It counts the passes, of which a spread needs two."
    samples = checks.integer("samples", samples, 2, 10**5, fix=fix)
    outputs = model_outputs.check(outputs)
    models, vote = [model], False
    if isinstance(model, Ensemble):
        models, vote = model.members, model.method == "vote"
        outputs = model._kinds if outputs == "auto" else outputs
    else:
        tasks.warn_of_own_prediction(model)
    return _passes.summarize(
        models,
        data,
        outputs=outputs,
        batch_size=batch_size,
        vote=vote,
        samples=samples,
        key=seeds.make_key("mc_predict", checks.seed(seed)),
        root=model,
        layers=layers,
        augmenter=None if augment is None else Augmenter(augment),
        return_samples=return_samples,
        verbose=verbose,
    )
