"""The NVIDIA back end: cuDNN for convolutions, cuBLAS for products, and generated kernels for all else."""
