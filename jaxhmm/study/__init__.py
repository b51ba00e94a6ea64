"""Simulation studies: a design, its replicates, the folder that holds them, and their measures."""
