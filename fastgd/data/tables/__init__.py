"""Data with named columns: which columns are features, and how they become a matrix."""
