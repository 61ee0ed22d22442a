"""Keeps a bandit on disk: as a snapshot in one file, or as a journal of events in a database."""
