"""Writing files and folders safely, and reading TOML."""
