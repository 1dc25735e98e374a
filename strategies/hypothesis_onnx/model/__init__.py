"""A model file: loading it, its names, its signature and its weights."""
