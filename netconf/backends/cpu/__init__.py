"""The CPU back end: vector kernels generated with Numba's LLVM binding, run on Numba's threads."""
