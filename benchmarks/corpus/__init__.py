"""Models in the manner of published ones, on made-up data, with no edit for a bandit's sake."""
