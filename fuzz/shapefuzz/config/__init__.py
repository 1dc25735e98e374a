"""shapefuzz.toml: reading it, joining it with flags, and writing a contract into it."""
