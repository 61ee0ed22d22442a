"""Importance sampling, for smooth models whose rows cannot be merged."""
