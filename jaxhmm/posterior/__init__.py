"""Working with draws: their labels and their diagnostics."""
