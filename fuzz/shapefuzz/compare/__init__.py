"""Compares results: one tolerance, the runs of related inputs, and the controls that may excuse a difference."""
