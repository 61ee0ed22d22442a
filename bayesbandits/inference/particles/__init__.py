"""Weighted points, and what keeps them fresh: tempering, proposals and moves."""
