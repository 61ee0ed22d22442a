"""Bootstrapped scikit-learn estimators."""
