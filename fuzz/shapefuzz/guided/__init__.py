"""The long search: recipes are mutated, and kept when they make the graph do something new."""
