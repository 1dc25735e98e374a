"""Time and memory by size, and the largest sizes that fit."""
