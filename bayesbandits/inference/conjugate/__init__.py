"""Exact posteriors from sufficient statistics, alone or for each value of a discrete θ."""
