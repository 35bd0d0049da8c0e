"""Starts Optuna's studies without its log line."""

import logging
from typing import Any

from keras_hidden._core.model import overrides


def create(optuna: Any, **options: Any) -> Any:
    """Optuna announces each new study, and its verbosity is that of all threads."""
    logger = logging.getLogger(optuna.storages.InMemoryStorage.__module__)
    with overrides.replaced(logger, "disabled", True):
        return optuna.create_study(**options)
