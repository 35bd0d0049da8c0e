"""Diagnoses the models inside one that has no `call`, such as a GAN or a VAE."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import checks
from keras_hidden._core.data.source import Examples, length
from keras_hidden._core.model import activations, parts, probe
from keras_hidden._core.model.signals import Signals
from keras_hidden.advice import _checks, _lines
from keras_hidden.advice._checks import non_finite
from keras_hidden.advice._data import Data
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import REACH
from keras_hidden.advice._report import Finding, Report

_NOISE_ROWS = 256


def _input_shapes(part: keras.Model) -> list[tuple[int | None, ...]]:
    declared = [one.shape for one in getattr(part, "inputs", None) or ()]
    built = (part.get_build_config() or {}).get("input_shape")
    return [tuple(shape) for shape in declared or ([built] if built else [])]


def _data_for(part: keras.Model, data: Data) -> tuple[Data, str] | None:
    """The user's inputs if they fit, or else noise; and the code that gives it."""
    shapes, given = _input_shapes(part), tree.flatten(data.inputs)
    if len(shapes) == len(given) and all(
        checks.shapes_agree(shape[1:], array.shape[1:])
        for shape, array in zip(shapes, given, strict=True)
    ):
        return dataclasses.replace(
            data, sample=Examples(data.inputs), all_labels=None
        ), "data"
    if len(shapes) != 1 or None in shapes[0][1:]:
        return None
    shape: Any = (min(_NOISE_ROWS, length(data.sample)), *shapes[0][1:])
    noise = np.random.default_rng(0).normal(size=shape).astype("float32")
    return Data.read(noise, part), f"np.random.normal(size={shape})"


def _of_the_whole(finding: Finding, name: str, data: str) -> Finding:
    """With a line in which `model` is the whole."""
    fix = finding.fix.replace("(model, data", f"({name}, {data}")
    fix = fix.replace("(model)", f"({name})").replace("model.layers", f"{name}.layers")
    if finding.problem == "frozen_model":
        fix = f"# Set `{name}.trainable = True`, and compile again."
    elif "kh.retrofit." in fix:
        fix = f"# Make the whole anew around: {fix.partition('model = ')[2]}"
    message = f"In {name}: {finding.message}"
    return dataclasses.replace(finding, message=message, fix=fix)


def _out_of_reach(whole: Evidence, case: Evidence, name: str) -> Iterator[Finding]:
    """Finds a generator or a decoder that cannot give the values of the data."""
    x, values = whole.data.inputs, case.measured.outputs
    if tree.is_nested(x) or tree.is_nested(values) or x.shape[1:] != values.shape[1:]:
        return
    ending = activations.last_of(case.model).name
    low, high = REACH.get(ending, (-np.inf, np.inf))
    if np.mean((x - np.clip(x, low, high).astype("float32")) ** 2) > 0.05 * x.var():
        lowest, highest = float(x.min()), float(x.max())
        message = (
            f"{name} ends with {ending}, which gives values from {low} to {high}, but "
            f"the data runs from {lowest:.3g} to {highest:.3g}."
        )
        scale = (min(high, 1) - low) / (highest - lowest)
        fix = _lines.join(
            _lines.change_data(whole, x=_lines.affine(scale, low - lowest * scale)),
            _lines.reset(whole),
            by_hand="Scale the data to that range.",
        )
        yield whole.finding(
            "loss_mismatch", message, fix, lowest=lowest, highest=highest
        )


def diagnose(whole: Evidence) -> Report:
    """Each part gets the data if that fits it, and standard normal noise if not."""
    findings = list(non_finite.in_data(whole))
    rows: list[Signals] = []
    skipped = ["The loss and the learning rate need a model with a `call` method."]
    for part in parts.of(whole.model).values():
        if not isinstance(part, keras.Model):
            continue
        name = _lines.reference(whole.model, part) or repr(part.name)
        if not probe.has_call(part) or not (found := _data_for(part, whole.data)):
            skipped.append(
                f"{name} takes other inputs. Pass it as `model`, with those."
            )
            continue
        case = dataclasses.replace(
            whole, model=part, data=found[0], validation=None, skipped=[]
        )
        own = [] if whole.data.bad_values else _checks.run(case, _checks.OF_LAYERS)
        if mismatch := list(_out_of_reach(whole, case, name)):
            findings = [one for one in findings if one.problem != "unscaled_input"]
        if not any(one.problem == "loss_mismatch" for one in findings):
            findings += mismatch or [_of_the_whole(one, name, found[1]) for one in own]
        rows += case.measured.layers
    if not rows:
        raise TypeError(
            f"`model` must have a `call` method, or hold built models, and "
            f"{type(whole.model).__name__} does neither. Pass one of its parts."
        )
    return Report(findings, rows, skipped)
