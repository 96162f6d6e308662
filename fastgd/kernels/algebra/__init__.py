"""Arithmetic on features-sized matrices and vectors: factors, and the recursions of L-BFGS."""
