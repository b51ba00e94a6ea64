"""Parameters that depend on covariates, or differ between subjects."""
