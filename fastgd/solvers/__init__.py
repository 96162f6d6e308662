"""Methods of descent. Each is a generator of points, and one driver runs them all."""
