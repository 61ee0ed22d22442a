"""Simulation: environments, the runner that plays bandits in them, and its results."""
