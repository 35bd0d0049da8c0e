"""Builds the kernels with warnings as errors and with sanitizers, and tests the ops."""

import shutil
import subprocess

import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.slow

WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Werror"
SANITIZERS = (
    "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
)


def test_no_input_makes_an_op_leave_its_memory_or_the_language(tmp_path):
    ignored = shutil.ignore_patterns("*.so", "__pycache__", "released")
    for name in ("keras_hidden", "tests"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=ignored)
    for name in ("setup.py", "setup.cfg", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    flags = {
        "CC": "gcc",
        "CFLAGS": f"-g {WARNINGS} {SANITIZERS}",
        "LDFLAGS": SANITIZERS,
    }
    python("setup.py", "build_ext", "--inplace", cwd=tmp_path, **flags)
    (library,) = (tmp_path / "keras_hidden").rglob("*.so")
    assert b"__asan_report" in library.read_bytes()

    # The sanitizer must find C++'s exceptions as it starts.
    preloaded = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    output = python(
        *(
            "-m",
            "pytest",
            "-s",
        ),
        *(
            f"tests/augment/native/test_{name}.py"
            for name in ("ops", "refusals", "resampling", "jitter", "filters")
        ),
        cwd=tmp_path,
        PYTHONPATH=str(tmp_path),
        LD_PRELOAD=":".join(preloaded),
        # Python and TensorFlow keep memory until they exit.
        ASAN_OPTIONS="detect_leaks=0:alloc_dealloc_mismatch=0",
    )
    assert " passed" in output and "skipped" not in output
