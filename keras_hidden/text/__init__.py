"""Augmentation for text, ahead of `TextVectorization`."""

from keras_hidden.text._back_translation import BackTranslation
from keras_hidden.text._eda import EDA
from keras_hidden.text._translator import Translator

# isort: split
# For the training wrappers; not part of the API.
from keras_hidden.text._base import TextAugmenter as TextAugmenter
from keras_hidden.text._sequences import TextSequences as TextSequences
from keras_hidden.text._sequences import text_states as text_states

__all__ = ["EDA", "BackTranslation", "Translator"]
