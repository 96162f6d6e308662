"""From whatever the user passes to a source of batches."""
