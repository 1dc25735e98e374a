"""What a command's own search is given, and what it hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shapefuzz.commands.findings import FindingBook
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.core.coverage import Gap
from shapefuzz.search.searching import Search


@dataclass(frozen=True)
class Exploration:
    # A case that the verdict needs, and that was not run.
    gap: Gap | None = None
    notes: tuple[str, ...] = ()
    # What a fuzz run reached; see docs/formats.md.
    coverage: Mapping[str, Any] | None = None


# Runs cases, which the search's log keeps. Whatever the book has not settled by then is settled afterwards.
Explore = Callable[[Search, FindingBook, ProgressReporter], Exploration]
