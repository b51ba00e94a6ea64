"""From a specification and a batch of data sets to estimates, for a fit and a study alike."""
