"""From whatever the user passes to batches of rows. `open` is the one entrance."""
