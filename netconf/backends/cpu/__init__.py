"""The CPU back end: vector kernels generated with llvmlite, Numba's LLVM binding."""
