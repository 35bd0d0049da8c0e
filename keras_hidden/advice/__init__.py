"""Finds what is wrong with a model, and what to do about it."""

from keras_hidden.advice._diagnose import diagnose
from keras_hidden.advice._improving._improve import improve
from keras_hidden.advice._improving._improvement import Improvement
from keras_hidden.advice._range_test import RangeTest, find_learning_rate
from keras_hidden.advice._recommend import Recommendation, recommend
from keras_hidden.advice._report import Finding, Report

__all__ = [
    "Finding",
    "Improvement",
    "RangeTest",
    "Recommendation",
    "Report",
    "diagnose",
    "find_learning_rate",
    "improve",
    "recommend",
]
