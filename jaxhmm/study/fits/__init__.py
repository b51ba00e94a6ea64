"""What is fitted to the replicates of a scenario, and by which estimator."""
