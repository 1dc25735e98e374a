"""Mends a graph that has traced sizes baked in, and verifies the result."""
