"""Emission families, with their priors."""
