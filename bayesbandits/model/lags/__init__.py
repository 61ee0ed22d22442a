"""Turns a model whose rows read earlier rows into one whose rows stand alone."""
