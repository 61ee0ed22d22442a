"""Engines whose posterior has a closed form."""
