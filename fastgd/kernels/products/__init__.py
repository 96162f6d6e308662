"""Products of a matrix with vectors, with matrices and with itself."""
