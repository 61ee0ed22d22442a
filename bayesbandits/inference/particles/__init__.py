"""Sequential Monte Carlo: weighted particles, tempering, proposals and MCMC moves.

Particles are split into independent *populations*, which can be compared as chains are. To *renew*
particles is to restore their effective sample size (ESS). That is done either by resampling and
MCMC *moves*, or by *redrawing* them from a fitted importance proposal. *Far draws* come from a
proposal's deliberately heavy tails.

To *temper* is to raise a likelihood's power from 0 to 1 in steps. Points have
shape (coordinates, particles), and log weights have shape (populations, particles in each). A
`Cloud` is points with their log densities.
"""
