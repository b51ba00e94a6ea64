"""Fitting any model through its free coordinates, where no closed form applies."""
