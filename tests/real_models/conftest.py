"""The pretrained models, each loaded once. A test must leave them as they were."""

import pytest

from tests.real_models import models


@pytest.fixture(scope="session")
def resnet18():
    """`(model, x, y)`. The dropout before its head is too rare to change a class."""
    return models.resnet18(dropout=1e-6)


@pytest.fixture(scope="session")
def distilbert():
    """`(model, x, y)`."""
    return models.distilbert()
