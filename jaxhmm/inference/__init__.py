"""Inference: exact recursions, Gibbs sampling, EM and gradient fits."""
