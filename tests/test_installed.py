"""The main job runs from an installed copy, without extras, and on another backend."""

import configparser
import pathlib
import shutil
import subprocess

import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of its own, with all that is not ignored in this one."""
    folder = tmp_path_factory.mktemp("clone")

    def git(*arguments, cwd=folder):
        return subprocess.check_output(["git", *arguments], cwd=cwd, text=True)

    for name in git("ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git("init")
    git("add", ".")
    git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "a")
    return folder


@pytest.mark.parametrize("source", ["wheel", "git", "no compiler"])
def test_the_main_job_runs_outside_the_checkout(clone, tmp_path, source):
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":
        # This builds an sdist, and the wheel from that.
        python("-m", "build", "--outdir", tmp_path, clone)
        (requirement,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    # Only the second has to compile.
    compiler = {} if source == "git" else {"CC": str(tmp_path / "missing")}
    install = ("install", "--no-deps", "--no-cache-dir", "--target", site, requirement)
    python("-m", "pip", *install, **compiler)
    job = shutil.copy(ROOT / "tests/main_job.py", tmp_path)
    output = python(job, cwd=tmp_path, PYTHONPATH=str(site))
    package = pathlib.Path(output.split()[-1]).parent
    assert package == site / "keras_hidden"
    assert (package / "py.typed").exists()
    is_missing = "xla: the native kernels were not built" in output
    assert is_missing == (source == "no compiler") == ("the C kernels" not in output)


def test_without_extras_the_main_job_runs_and_each_feature_names_its_extra():
    script = """
import runpy, sys
hidden = "matplotlib nltk optuna pandas PIL ray scipy sklearn torch transformers"
sys.modules.update(dict.fromkeys(hidden.split()))
runpy.run_path("tests/main_job.py")
print("Features:")
runpy.run_path("tests/extras_job.py")
"""
    output = python("-c", script).partition("Features:\n")[2]
    features = [line.split(" ", 1) for line in output.splitlines()]
    for extra, outcome in features:
        assert outcome.startswith("ImportError") and f'".[{extra}]"' in outcome
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    bundles = {"benchmarks", "dev", "docs", "examples", "test"}
    assert set(dict(features)) == set(config["options.extras_require"]) - bundles


def test_the_main_job_runs_on_jax():
    assert python("tests/main_job.py", KERAS_BACKEND="jax").split()[-2] == "jax"


def test_boxes_diagnosis_retrofitting_and_a_search_pass_on_jax():
    tests = [
        "tests/augment/engine/test_targets.py::test_painted_shapes_keep_their_masks_and_boxes[flip]",
        "tests/advice/test_diagnose.py::test_the_table_has_the_numbers_of_the_formulas",
        "tests/advice/test_diagnose.py::test_it_changes_nothing",
        "tests/retrofit/test_retrofit.py::test_nested_wrappers_fold_to_the_same_predictions",
        "tests/search/test_running.py::test_a_directory_serves_the_same_search_alone",
        "tests/search/test_compare.py::test_the_jackknife_is_that_of_the_metric_itself_also_with_several_steps_at_once",
    ]
    assert "6 passed" in python("-m", "pytest", "-m", "", *tests, KERAS_BACKEND="jax")


def test_files_and_the_native_kernels_serve_jax():
    tests = [
        "tests/augment/engine/test_recipes.py::test_crop_mixing_and_normalizing_share_a_compose",
        "tests/augment/engine/test_recipes.py::test_the_recipe_trains_a_model_from_a_folder",
        "tests/augment/files/test_formats.py::test_masks_keep_their_ids_and_follow_their_images[None]",
        "tests/augment/native/test_forms.py::test_one_seed_gives_the_same_results_in_every_form",
    ]
    output = python("-m", "pytest", *tests, KERAS_BACKEND="jax")
    assert " passed" in output and " skipped" not in output


def test_on_jax_only_tf_data_needs_tensorflow():
    assert "need TensorFlow" in python("tests/jax_job.py", KERAS_BACKEND="jax")
    script = """
import sys, numpy as np, keras_hidden as kh
invert = kh.augment.RandAugment(1, ops=["Invert"])
assert "tensorflow" not in sys.modules
print(next(invert.stream(np.uint8([[[[1], [2]]]])).as_numpy_iterator()).ravel())
"""
    assert "[254 253]" in python("-c", script, KERAS_BACKEND="jax")


def test_the_xla_form_equals_pillow_too():
    tests = [
        "tests/augment/kernels/test_kernels.py",
        "tests/augment/policies/test_policy_layers.py",
        "tests/augment/engine/test_targets.py",
    ]
    assert " passed" in python("-m", "pytest", *tests, KERAS_HIDDEN_KERNELS="xla")
