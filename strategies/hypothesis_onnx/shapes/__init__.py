"""Sizes as formulas, conditions on them, and an interpreter that runs a graph on such sizes."""
