"""Runs models in worker processes, and turns whatever happens there into an Outcome."""
