"""The hidden chain: its stationary distribution, its durations, and their updates."""
