"""Engines that fit all the rows again, on a schedule."""
