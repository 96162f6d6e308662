"""Loops over rows: the fused cost and gradient, and other looks at the data."""
