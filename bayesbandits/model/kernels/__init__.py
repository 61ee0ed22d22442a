"""Turns a graph's expressions into array functions."""
