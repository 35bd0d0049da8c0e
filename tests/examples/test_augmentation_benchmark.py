import re

import numpy as np
import pytest
from contenders import CONTENDERS
from contenders.rows import ROWS
from contenders.work import Work
from photographs import jpeg_files, large_files
from PIL import Image

from tests.support import ROOT, pixels, python


@pytest.mark.slow
def test_it_reports_the_ratio_of_the_rates_that_it_measured():
    output = python(
        *("examples/benchmarks/augmentation.py", "--sizes", 8, "--rounds", 1),
        *("--seconds", 0.2, "--techniques", "CutMix"),
        *("--libraries", "keras_hidden", "keras", "--memory-batches", 20),
    )
    assert re.search(r"\d after 20 batches, .*\d after 20 new iterators", output)
    ours, peer = (
        float(re.search(rf"\| {name} \| \S+ \| ([\d,]+) ", output)[1].replace(",", ""))
        for name in ("keras_hidden", "keras")
    )
    ratio = float(re.search(r"is ([\d.]+) times as fast as keras,", output)[1])
    assert ratio == pytest.approx(ours / peer, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("technique", ["Pipeline", "CachedPipeline"])
def test_a_whole_pipeline_gives_crops_of_the_files_and_mixed_labels(
    technique, tmp_path
):
    files = jpeg_files(None, tmp_path)[:4]
    assert len({Image.open(file).size for file in files}) == 4
    work = Work(technique, np.zeros((1, 14, 14, 3), "uint8"), 4, files)
    images, labels = next(CONTENDERS["keras_hidden"].prepare(work)())
    assert images.shape == (4, 14, 14, 3)
    np.testing.assert_allclose(np.sum(labels[:, :4], 1), 1, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("technique", ["Segmentation", "Detection"])
def test_a_recipe_with_targets_gives_them_for_every_image(technique, tmp_path):
    work = Work(technique, np.zeros((1, 14, 14, 3)), 4, jpeg_files(None, tmp_path)[:4])
    images, targets, *_ = next(CONTENDERS["keras_hidden"].prepare(work)())
    assert images.shape == (4, 14, 14, 3)
    assert targets.shape[::2] == (4, 14 if technique == "Segmentation" else 4)


@pytest.mark.slow
@pytest.mark.parametrize(("technique", "draws"), [("Clips", 2), ("Frames", 32)])
def test_clips_have_16_frames_with_one_draw(technique, draws):
    work = Work(technique, np.repeat(pixels(1, 40, 40, 3), 32, 0), 32)
    frames = next(CONTENDERS["keras_hidden"].prepare(work)())
    assert len(frames) == 32 and len(np.unique(frames, axis=0)) == draws


@pytest.mark.slow
def test_the_large_files_have_12_megapixels(tmp_path, monkeypatch):
    monkeypatch.setattr("photographs.LARGE_COUNT", 1)
    (file,) = set(large_files(jpeg_files(None, tmp_path)[:4], tmp_path))
    assert Image.open(file).size == (4000, 3000)


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_every_row_gives_a_batch_of_changed_examples(name):
    work = Work(name, pixels(32, 16, 16, 3), 32)
    part, batches = ROWS[name].parts[0], CONTENDERS["keras_hidden"].prepare(work)()
    first, second = (np.array(next(batches)[part]) for _ in range(2))
    assert len(first) == (2 if first.ndim == 5 else 32)
    assert np.array_equal(first, second) == (name in ("Copy", "Resize", "Normalize"))


@pytest.mark.slow
def test_the_chart_has_the_manuals_ratios(tmp_path):
    output = python("examples/benchmarks/chart.py", tmp_path / "speed.png")
    page = (ROOT / "docs/performance.md").read_text("utf-8")
    for row, ratio in (line.split(": ") for line in output.splitlines()):
        assert re.search(rf"^\| {row} \|.* {ratio}\u00d7", page, re.M)
    assert len(output.splitlines()) == 11
    assert Image.open(tmp_path / "speed.png").size == (704, 374)


def test_the_numpy_cut_mix_gives_each_label_its_share_of_the_pixels():
    ids = np.arange(4, dtype="uint8").repeat(81).reshape(4, 9, 9, 1)
    batches = Work("CutMix", ids, 4).cut_mixed(lambda: (ids.copy() for _ in range(9)))
    for images, labels in batches():
        shares = [np.bincount(image.ravel(), minlength=10) / 81 for image in images]
        np.testing.assert_allclose(labels, shares, atol=1e-6)


@pytest.mark.slow
def test_the_scale_benchmark_covers_start_up_a_tenfold_batch_and_a_large_image():
    output = python(
        *("examples/benchmarks/augmentation_scale.py", "--sizes", 4, "--large", 72),
        *("--techniques", "RandAugment", "--rounds", 1, "--seconds", 0.1),
    )
    assert re.search(r"Import: [\d.]+ s, and [\d.]+ s after", output)
    assert re.search(r"\| RandAugment \| 4 (\| [\d.]+ ){2}\|", output)
    rows = re.findall(r"^\| (\d+) \| (\d+) \| [\d.]+ \|", output, re.M)
    assert rows == [("4", "128"), ("4", "1280"), ("72", "32")]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_the_in_model_benchmark_runs_the_form_for_a_gpu(backend):
    output = python(
        *("examples/benchmarks/augmentation_in_model.py", "--size", 8),
        *("--rounds", 1, "--seconds", 0.1, "--libraries", "keras_hidden"),
        KERAS_BACKEND=backend,
        KERAS_HIDDEN_KERNELS="batched",
    )
    assert re.search(r"\| keras_hidden \| \S*(CPU|GPU|cpu|cuda)\S* \| [1-9]", output)


@pytest.mark.slow
def test_the_files_benchmark_indexes_as_many_files_as_it_is_asked_to():
    options = ("--files", 70, "--rounds", 1, "--seconds", 0.5)
    output = python("examples/benchmarks/image_files.py", *options)
    assert re.search(r"256 files: .* first batch [\d.]+ s\n", output)
    assert re.search(r"\| 1 (\| [\d,.]+ ){4}\| 0 \|\n(.*\n)?70 files: indexed", output)
    assert len(re.findall(r"after [\d,]+ images: [1-9][\d,]+ MB", output)) == 2


@pytest.mark.slow
def test_the_device_check_passes_on_jax_without_tensorflow():
    script = """
import runpy, sys
sys.modules["tensorflow"] = None
sys.path.insert(0, "examples/benchmarks")
sys.argv[1:] = "--layers GRU RandAugment MixUp --size 8 --seconds 0.1".split()
sys.argv += ["--libraries", "keras_hidden"]
runpy.run_path("examples/benchmarks/device_check.py", run_name="__main__")
"""
    output = python("-c", script, KERAS_BACKEND="jax")
    assert len(re.findall(r"\| (GRU|RandAugment|MixUp) \| 0\.", output)) == 4
    assert output.endswith("All agree.\n")


@pytest.mark.slow
def test_the_device_check_finds_a_layer_that_differs_when_compiled():
    script = """
import sys
sys.path.insert(0, "examples/benchmarks")
import device_check, tensorflow as tf
from keras_hidden.layers import ScaleNorm

call = ScaleNorm.call
ScaleNorm.call = lambda self, x: call(self, x) * (1 if tf.executing_eagerly() else 1.01)
print(device_check.check_layers(["ScaleNorm", "ScalarBias"]))
"""
    assert python("-c", script).endswith("['ScaleNorm']\n")
