"""What XLA forces on us: batching, compiling, random numbers, small matrices and rounding."""
