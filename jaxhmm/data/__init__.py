"""Sequences, and reading them from a table."""
