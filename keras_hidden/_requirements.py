"""Refuses a Keras that is too old, before any other import fails on it."""

import keras

if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 15):
    raise ImportError(
        f"keras_hidden needs Keras 3.15 or later, but Keras {keras.__version__} is "
        "installed. Run `pip install --upgrade keras tensorflow`, and use `keras`, not "
        "`tf_keras`."
    )
