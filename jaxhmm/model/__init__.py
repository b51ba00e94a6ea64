"""A model's parameters, families, chain, predictors and priors, and simulating from it."""
