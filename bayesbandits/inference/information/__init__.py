"""How much an outcome that has not been seen is expected to tell about θ."""
