"""Checked values, arms and the history, as plain arrays. Nothing here reads a model's graph."""
