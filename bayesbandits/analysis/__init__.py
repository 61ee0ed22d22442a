"""Looks at a bandit, which change nothing: tables, checks, verdicts and evaluation."""
