"""Point fits, by EM and by gradients, and their standard errors."""
