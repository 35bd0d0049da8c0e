"""Schedules, a monitor, and hooks that run before training."""

from keras_hidden.callbacks._augmentation import AugmentationScheduler, PolicyReplay
from keras_hidden.callbacks._dropout import CurriculumDropout, DropoutScheduler
from keras_hidden.callbacks._prefit import LSUV, Prefit
from keras_hidden.callbacks._regularization_window import RegularizationWindow
from keras_hidden.callbacks._signal_monitor import SignalMonitor

__all__ = [
    "LSUV",
    "AugmentationScheduler",
    "CurriculumDropout",
    "DropoutScheduler",
    "PolicyReplay",
    "Prefit",
    "RegularizationWindow",
    "SignalMonitor",
]
