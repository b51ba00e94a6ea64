"""The tables of a study, from the scores of its replicates."""
