"""Convert tensors to numpy, resample fields between grids, and compile kernels."""
