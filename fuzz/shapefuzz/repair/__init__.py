"""Repairs a graph that has traced sizes baked in, and verifies the result. See docs/repair-internals.md."""
