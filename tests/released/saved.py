"""The released files, and what is compared between a model then and now."""

import hashlib
import json
import pathlib
import zipfile

import keras
import numpy as np

from keras_hidden._core.model import walk

FOLDER = pathlib.Path(__file__).parent / "files"
PREFIX = "keras_hidden>"


def models():
    return sorted(FOLDER.glob("*.keras"))


def config_in(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("config.json"))


def config_of(model):
    return json.loads(json.dumps(keras.saving.serialize_keras_object(model)))


def _objects(config):
    """Every serialized object in a config, at any depth."""
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        config = [config[key] for key in sorted(config)]
    for part in config if isinstance(config, list) else ():
        yield from _objects(part)


def settings(config):
    """For each of our objects, its class and the arguments that hold no object."""

    return [
        (
            name.removeprefix(PREFIX),
            {k: v for k, v in options.items() if not any(_objects(v))},
        )
        for one in _objects(config)
        if (name := one.get("registered_name") or "").startswith(PREFIX)
        for options in [json.loads(json.dumps(one["config"]), object_hook=_untupled)]
    ]


def _untupled(value):
    return value["config"]["value"] if value.get("class_name") == "__tuple__" else value


def classes(config):
    return {name for name, _ in settings(config)}


def missing():
    """The registered classes that no file holds."""
    names = keras.saving.get_custom_objects()
    registered = {
        name.removeprefix(PREFIX) for name in names if name.startswith(PREFIX)
    }
    return registered.difference(*(classes(config_in(path)) for path in models()))


def variables(model):
    """The weights and every optimizer's state, each with a name that a file keeps."""
    optimizers = {
        id(value): value
        for layer in walk.all_layers(model)
        for value in vars(layer).values()
        if isinstance(value, keras.Optimizer)
    }
    # AutoAugment makes its table from the config, in a layout that is free to change.
    named = [
        (weight.name, weight) for weight in model.weights if weight.name != "policy"
    ]
    return named + [("slot", v) for one in optimizers.values() for v in one.variables]


def fingerprints(model):
    return [
        f"{name} {hashlib.sha256(v.numpy().astype('float64')).hexdigest()[:12]}"
        for name, v in variables(model)
    ]


def results(model, inputs):
    """The outputs at inference, and last the sum of the penalties."""
    outputs = keras.tree.flatten(model(inputs if inputs[1:] else inputs[0]))
    return [*map(np.asarray, outputs), np.asarray(sum(model.losses), "float32")]
