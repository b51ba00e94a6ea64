"""Which figures a report has. Their numbers are bounded, and so are its size and its time."""
