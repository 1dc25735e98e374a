"""What passes between a run and its workers, the processes that fuzz for it one round at a time."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.semantics.values import Semantics
from shapefuzz.core.coverage import LimitFlag
from shapefuzz.core.faults import FaultKey
from shapefuzz.core.settings import Settings
from shapefuzz.guided.feedback import Feature
from shapefuzz.guided.probes import Branch
from shapefuzz.search.proof import Proof


@dataclass(frozen=True)
class FuzzJob:
    """What a worker is told once. With the proof, the semantics and the bases, it need not analyse the model again."""

    model: Path
    settings: Settings
    proof: Proof
    semantics: Semantics
    bases: list[Recipe]
    # None takes atheris where it is installed.
    engine: str | None
    # About how much memory the largest case within the user's ranges takes.
    stated_bytes: int


class Seed(NamedTuple):
    """A recipe to try before any mutant."""

    recipe: Recipe
    # It has been through the checks in this run, so only its features are wanted.
    is_checked: bool


class Entry(NamedTuple):
    """A recipe of the corpus, with the features that it was first to show."""

    recipe: Recipe
    features: frozenset[Feature]


class Lead(NamedTuple):
    """A fault that a worker met, for the run to confirm."""

    fault: FaultKey
    recipe: Recipe
    parent: Recipe


@dataclass(frozen=True)
class Round:
    """One round. It holds all that the run knows, so any worker can take it, a new one too."""

    seed: int
    seconds: float
    most_cases: float
    seeds: tuple[Seed, ...]
    corpus: tuple[Entry, ...]
    reached: frozenset[Branch]
    known: frozenset[FaultKey]


@dataclass
class RoundResult:
    """What a worker did and found in one round."""

    engine: str
    # Why the graph gives no feedback, if it does not.
    problem: str | None
    # The seeds that the round had no time for.
    untried: list[Seed]
    cases: int = 0
    passed: int = 0
    skipped: Counter[LimitFlag] = field(default_factory=Counter)
    entries: list[Entry] = field(default_factory=list)
    reached: set[Branch] = field(default_factory=set)
    leads: list[Lead] = field(default_factory=list)
    # Recipes that ran though the formula says that they cannot.
    disputed: list[Recipe] = field(default_factory=list)


class RoundLost(Exception):
    """A round gave no result. It can be given to another worker."""
