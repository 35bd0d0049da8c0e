"""Augmentation for tables and for an encoder's features."""

from keras_hidden.tabular._feature_space import augment_features
from keras_hidden.tabular._smote import smote, smote_stream

__all__ = ["augment_features", "smote", "smote_stream"]
