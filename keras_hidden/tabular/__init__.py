"""Augmentation for tables and for an encoder's features."""

from keras_hidden.tabular._feature_space import augment_features
from keras_hidden.tabular._sampler import SMOTE
from keras_hidden.tabular._smote import smote
from keras_hidden.tabular._stream import smote_stream

__all__ = ["SMOTE", "augment_features", "smote", "smote_stream"]
