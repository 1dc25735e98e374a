"""How something is known about a model."""

from enum import StrEnum


class Basis(StrEnum):
    # The user said so, with a flag or in shapefuzz.toml.
    STATED = "stated"
    # The exporter wrote it into the file.
    DECLARED = "declared"
    # The graph shows it.
    PROVED = "proved"
    # Running the model showed it.
    OBSERVED = "observed"
    # The name of a dim or an input says so.
    NAMED = "named"
    # It is merely likely. A fault that rests on a guess is only a warning.
    GUESSED = "guessed"
