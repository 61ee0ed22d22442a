"""Reads a PyMC model into a `ModelGraph`, or refuses it."""
