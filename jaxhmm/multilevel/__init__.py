"""Subjects with parameters of their own, drawn from a group distribution (as in mHMMbayes)."""
