"""Latent Gaussian models: particles over the hyperparameters, each with its Gaussian."""
