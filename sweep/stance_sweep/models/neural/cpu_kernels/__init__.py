"""Compiled CPU implementations of the models' inner loops, selected by `neural.backend`.

All LLVM intrinsics and custom autograd functions are in this package. The tests compare each
kernel with its reference: stock PyTorch in the parent package, or SciPy for `sparse`.
"""
