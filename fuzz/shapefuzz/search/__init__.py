"""Chooses which inputs to try: the probe, boundaries, the envelope, random recipes, and shrinking."""
