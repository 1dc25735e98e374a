"""Saved cases and the corpus."""
