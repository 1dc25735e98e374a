"""Finds the files that are used together, and joins them into one graph, which is then tested like any model.

`finding` works out a `Pipeline` from the files' signatures. `joining` makes its graph, and `working` opens that for
the engine. `cases` splits a reduced graph into files again.
"""
