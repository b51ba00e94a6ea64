"""Writing files, tables and reports, for fits and studies alike."""
