"""Recognises the models that a fast engine can serve."""
