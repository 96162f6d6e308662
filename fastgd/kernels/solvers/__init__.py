"""Whole minimisations, where Python would take longer than the arithmetic."""
