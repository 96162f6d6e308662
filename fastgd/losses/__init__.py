"""Losses: the value, slope and curvature of a score. They never see X."""
