"""Estimates of J's curvature, in which descent needs no learning rate and no scaling."""
