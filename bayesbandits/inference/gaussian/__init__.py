"""Gaussians over the weights: one, or one for each value of the hyperparameters.

Here the *weights* are a model's Gaussian coefficients, and a row's *predictor* is the affine
function of them that its likelihood reads. The row's *slopes* are that function's gradient. As in
expectation propagation, a *site* is a Gaussian factor that stands in for a row's likelihood.

A site is exp(shift·η − precision·η²/2), for the predictor η. The *normals* are the weights in
coordinates where their prior is standard normal. A *value* is one setting of all the
hyperparameters, and the *sums* are the rows' sufficient statistics.
"""
