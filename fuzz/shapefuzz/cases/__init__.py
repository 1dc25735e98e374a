"""The saved case: its name, its files, and reading it back."""
