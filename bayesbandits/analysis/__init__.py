"""Reads a bandit without changing it: tables, checks, verdicts and evaluation."""
