"""Bambi models, as PyMC models whose inputs are the columns of their DataFrame."""
