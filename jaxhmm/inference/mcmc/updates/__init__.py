"""The updates of a sweep, one a file. An update is listed by being defined."""
