"""Reads users' log files."""
