"""Emission families, one a file, each with its conjugate prior."""
