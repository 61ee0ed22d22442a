"""The shares of `select` against the true chance of being best, on generated models.

Usage: python -m benchmarks.shares [name patterns] [--feeds ...] [--seeds ...]

A model's name is structure-family-priors, as in `centred8-binomial-vague`. The number counts the
arms. A last part, `zeros` or `empty`, says that some groups have no successes or no rows.
"""
