"""From a researcher's table, in a file or in memory, to sequences with their labels."""
