"""The hot kernels in C, as TensorFlow ops for the CPU.

`arithmetic/` has the kernels, in plain C and for AVX2. `tensorflow/` checks an op's
arguments and calls them. `setup.py` builds both into one library.
"""
