"""Fits at many strengths of one penalty. `tracer.py` chooses the way."""
