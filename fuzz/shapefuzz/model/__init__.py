"""The model under test, copies of it with parts cut away, and traces of what happens inside it."""
