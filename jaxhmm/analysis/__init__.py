"""From a table to a result fit for a paper: fitting, decoding, checking, saving and reporting."""
