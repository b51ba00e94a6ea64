"""The Gibbs sampler: a path, a cycle of updates, and the loop that runs them."""
