"""Builds the native kernels. All else is in setup.cfg."""

import glob

from setuptools import Extension, setup

FOLDER = "keras_hidden/augment/_native"

kernels = Extension(
    "keras_hidden.augment._native.kernels",
    sources=sorted(glob.glob(f"{FOLDER}/*/*.c")),
    depends=sorted(glob.glob(f"{FOLDER}/*/*.h")),
    extra_compile_args=[
        "-std=c11",
        "-O3",
        # A fused multiply-add rounds once where Pillow and the XLA form round twice.
        "-ffp-contract=off",
        # These two let loops with a minimum or a root be vectorized.
        "-fno-trapping-math",
        "-fno-math-errno",
        # Or a function may resolve to one of its name in another library.
        "-fvisibility=hidden",
    ],
    libraries=["dl", "m"],
    # TensorFlow loads it, not Python, so one wheel serves every Python.
    py_limited_api=True,
    # Without a compiler the install goes on, and XLA does the work.
    optional=True,
)

setup(ext_modules=[kernels], options={"bdist_wheel": {"py_limited_api": "cp311"}})
