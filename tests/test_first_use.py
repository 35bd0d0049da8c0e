"""The quick tests' one whole job: a compiled `fit`, and a reload in a new process."""

import json
import runpy

import numpy as np

from tests.support import ROOT, python

RELOAD = """
import sys, keras, numpy as np, keras_hidden
model = keras.saving.load_model(sys.argv[1])
print(np.array(model(np.load(sys.argv[2]))).tolist())
"""


def test_a_model_trains_compiled_and_predicts_alike_in_a_new_process(tmp_path):
    job = runpy.run_path(str(ROOT / "tests/main_job.py"))
    model, images = job["model"], job["images"][:4]
    assert model.jit_compile is True
    model.save(path := tmp_path / "model.keras")
    np.save(tmp_path / "images.npy", images)
    output = python("-c", RELOAD, path, tmp_path / "images.npy")
    np.testing.assert_allclose(json.loads(output), model(images), atol=1e-5)
