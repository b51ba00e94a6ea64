"""Plots and pages, for fits and studies."""
