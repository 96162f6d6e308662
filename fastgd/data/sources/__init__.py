"""Sources of rows. Each offers the same few operations, and never knows which solver asks."""
