"""Gaussians over the weights: one, or one for each value of the hyperparameters."""
