"""Benchmarks of fastgd beside NumPy and other peers. See docs/benchmarks.md."""
