"""The fields of the JSON report, which programs rely on. docs/formats.md describes them.

They are listed here, so that a field that is added to a value does not become public by accident.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

# By the name of the value's class.
FIELDS: Mapping[str, tuple[str, ...]] = {
    "ModelReport": (
        *("model", "status", "cases", "passed", "skipped", "seconds", "findings", "dims", "grid", "inputs", "nodes"),
        *("target", "seed", "notes", "skipped_checks", "error", "interrupted", "strict", "coverage", "envelope"),
        *("skipped_cases", "comparison", "checks", "files"),
    ),
    "Finding": (
        *("id", "kind", "severity", "node", "op", "origin", "message", "shapes", "empty_input", "diagnosis", "branch"),
        *("known", "known_reason", "case", "found_after_seconds", "dims", "sets_limit", "same_cause_as", "flaky"),
        *("minimal", "case_nodes", "case_bytes", "when", "basis", "cause_key", "replay_flags", "file"),
    ),
    "Diagnosis": (
        *("headline", "symptom", "cause", "source", "fix", "accept", "caveat", "then", "works", "reference"),
        *("fix_command", "caveat_is_implied", "avoid"),
    ),
    "DimReport": ("passed", "failed", "multiple_of", "tied_to", "branches", "proved", "declared"),
    "EnvelopeReport": ("formula", "variables", "basis", "summary", "confirmed", "remark", "set_by"),
    "CheckReport": ("status", "up_to", "reason"),
    "SkippedCase": ("sizes", "limit", "inputs"),
    "Grid": ("across", "down", "cells"),
    "Comparison": (
        *("reference", "compared", "not_compared", "line", "errors"),
        *("lost", "gained", "sizes_compared", "time_ratio"),
    ),
    "Replayed": ("case", "outcome", "detail", "id", "headline", "model", "severity", "known", "fails"),
    "FixReport": ("model", "output", "status", "edits", "verified", "doubts", "search", "error", "distinct_edits"),
}


def entry(value: Any) -> dict[str, Any]:
    """A value as plain data. Every field of a class that is not listed is public, as those of a profile are."""
    names = FIELDS.get(type(value).__name__) or [field.name for field in dataclasses.fields(value)]
    return {name: _plain(getattr(value, name)) for name in names}


def _plain(value: Any) -> Any:
    """Return a value with each dataclass inside it turned into a dict."""
    if dataclasses.is_dataclass(value):
        return entry(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value
