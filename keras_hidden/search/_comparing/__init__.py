"""Trains a model with and without techniques, and judges the differences."""

from keras_hidden.search._comparing._experiment import Experiment, Options
from keras_hidden.search._comparing._names import sign
from keras_hidden.search._comparing._runs import BASELINE, Hurdle, Job, Run
from keras_hidden.search._comparing._split import Split, class_ids, rereadable
from keras_hidden.search._comparing._techniques import Technique
from keras_hidden.search._comparing._worker import plain_model
from keras_hidden.search._ray import sparing_the_gpu

__all__ = [
    "BASELINE",
    "Experiment",
    "Hurdle",
    "Job",
    "Options",
    "Run",
    "Split",
    "Technique",
    "class_ids",
    "plain_model",
    "rereadable",
    "sign",
    "sparing_the_gpu",
]
