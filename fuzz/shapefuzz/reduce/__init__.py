"""Cuts a model down to a few nodes that still hold a fault. Passes only propose; the reduction tests and keeps."""
