"""Everything that a user can choose about the test of one model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shapefuzz.core.targets import Target

# More threads than this slow the small cases that make up most of a search.
_MOST_THREADS = 4


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Settings:
    # With neither `time` nor `max_cases`, the search picks a budget that suits the model.
    time: float | None = None
    max_cases: int | None = None
    seed: int = 0
    reduce_time: float = 20.0
    dims: Mapping[str, str] = field(default_factory=dict)
    # Conditions on several dims, as the user wrote them.
    where: tuple[str, ...] = ()
    min_dim: int = 0
    values: Mapping[str, str] = field(default_factory=dict)
    samples: tuple[Path, ...] = ()
    relax: tuple[str, ...] = ()
    target: Target = field(default_factory=Target)
    compare: Target | None = None
    custom_ops: tuple[Path, ...] = ()
    # None means every kind.
    checks: frozenset[str] | None = None
    strict: bool = False
    # None leaves a tolerance to the graph's narrowest float type.
    atol: float | None = None
    rtol: float | None = None
    timeout: float = 10.0
    # Bytes that one case may take on top of the loaded model.
    memory: int = 4 * 2**30
    jobs: int = 1
    crashes: Path = Path("crashes")
    # A model's cases are filed under its path from here.
    project: Path = Path()
    # The reason for each accepted finding, by id.
    known: Mapping[str, str] = field(default_factory=dict)
    # What the report must say about how the config was read.
    notes: tuple[str, ...] = ()

    def wants(self, kind: str) -> bool:
        return self.checks is None or kind in self.checks

    @property
    def threads(self) -> int:
        return max(1, min(_MOST_THREADS, core_count() // self.jobs))
