"""Runs the exported files of some folders, as a deployment without this package would.

For each `inputs-N.npz` and each file in a folder, it writes `<file>-N.npz`.
"""

import pathlib
import sys

import numpy as np


def litert(path):
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(str(path)).get_signature_runner("serving_default")
    return lambda inputs: run(**inputs)


def onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def saved_model(path):
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda inputs: loaded.serve(inputs)


if __name__ == "__main__":
    # This makes every import of it fail.
    sys.modules["keras_hidden"] = None
    # TensorFlow comes last, so that it can lend LiteRT none of its ops.
    for ending, load in (("tflite", litert), ("onnx", onnx), ("saved", saved_model)):
        for folder in map(pathlib.Path, sys.argv[1:]):
            for path in folder.glob(f"*.{ending}"):
                run = load(path)
                for inputs in folder.glob("inputs-*.npz"):
                    name = inputs.name.replace("inputs", ending)
                    np.savez(folder / name, **run(dict(np.load(inputs))))
