"""Snapshots and the journal."""
