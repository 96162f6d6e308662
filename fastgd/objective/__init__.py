"""The cost J of a source of rows: sums divided by the total weight, plus the penalty."""
