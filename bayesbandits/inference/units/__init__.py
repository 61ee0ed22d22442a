"""Learns the units of a builder's model from the rows, around any other engine."""
