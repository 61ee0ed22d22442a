"""The one way that a bandit changes: check, commit, apply."""
