"""What docs/compatibility.md says of PyTorch. tests/scaling/ has JAX."""

import pytest

from tests.support import python


@pytest.mark.slow
def test_layers_and_the_functions_of_a_model_work_on_torch():
    assert python("tests/torch_job.py", KERAS_BACKEND="torch").strip() == "done"
