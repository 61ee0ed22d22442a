"""The one package that knows how a Gaussian over weights is stored.

The weights are written as the prior's standard normals, z. Every storage answers the same calls:

- `add_rows` multiplies by each row's term, exp(shift·η − precision·η²/2), where η = slopes · z.
- `moments` returns the mean and variance of a predictor η.
- `normals` turns standard normal noise, by draw and coordinate, into draws of z. `noise_for`
  turns them back.

There are two storages. A *covariance root* takes in a row in O(size²), but cannot be rescaled, so
it suits fixed hyperparameters. `root.py` has it, `blocks.py` keeps one for each block of linked
weights, and `solver.py` finds those roots from many rows at once. A *precision* can be rescaled,
and is factored again before each use. `precision.py` keeps it by group, for learned
hyperparameters, `banded.py` along a chain of days or levels, and `fading.py` keeps it tridiagonal,
for a discount in every round. `exchangeable.py` is for arms that all read one wide basis.

A Gaussian is *aligned* while its independent blocks are those that it was given, one for each arm.
A *class of noise* is a set of rows that share a noise sd. The *coefficients* are the terms that a
row's inputs multiply, such as `tau * z[g]`. They are linear in the weights (here `z`), by a map
that may depend on the hyperparameters.
"""
