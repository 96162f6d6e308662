"""Matrices in memory, as kernels read them, and how their rows are shared out."""
