"""From a replicate and its estimate to the few numbers that a study keeps of it."""
