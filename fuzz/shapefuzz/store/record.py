"""Reads case.json. The format is described in docs/formats.md."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.settings import KINDS
from shapefuzz.core.targets import Target

CASE_FORMAT = 1
RECORD = "case.json"
_WAY_OUT = "Restore it from version control, or delete its folder and run again."


class NewerFormat(InputError):
    """A later release wrote it, so it is never replaced."""


@dataclass(frozen=True)
class Case:
    folder: Path
    id: str
    kind: str
    severity: str
    node: str | None
    branch: str | None
    headline: str
    # Cases that have one of these in common share a cause.
    causes: tuple[str, ...]
    shapes: Mapping[str, list[int]]
    recipe: Recipe
    model: Path
    model_hash: str
    batch_axes: Mapping[str, int]
    target: Target
    compare: Target | None
    custom_ops: tuple[Path, ...]
    relax: tuple[str, ...]
    timeout: float
    memory: int
    atol: float | None
    rtol: float | None
    reduced_batch_axes: Mapping[str, int]
    complexity: tuple[int, ...]
    nodes: int
    size: int
    minimal: bool


def read_case(folder: Path) -> Case:
    path = folder / RECORD
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {_WAY_OUT}") from None
    return parse_case(content, folder)


def parse_case(content: bytes, folder: Path) -> Case:
    path = folder / RECORD
    try:
        data = json.loads(content)
        if (version := _field(data, "format", int)) > CASE_FORMAT:
            raise NewerFormat(
                f"{path} has format {version}, and this release reads up to {CASE_FORMAT}. Upgrade shapefuzz."
            )
        return _case(data, folder)
    except NewerFormat:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. {_WAY_OUT}") from None


def _field(data: Any, key: str, *types: type) -> Any:
    """The value at a dotted key, which must be of one of these types, as must None."""
    for part in key.split("."):
        data = data.get(part) if isinstance(data, dict) else None
    if type(data) not in types:
        raise ValueError(f"{key!r} is missing" if data is None else f"{key!r} cannot be {str(data)[:40]!r}")
    return data


def _all(items: Any, key: str, kind: type) -> Any:
    if any(type(item) is not kind for item in (items.values() if isinstance(items, dict) else items)):
        raise ValueError(f"{key!r} may hold only values of type {kind.__name__}")
    return items


def _case(data: Any, folder: Path) -> Case:
    nothing = type(None)
    if (kind := _field(data, "finding.kind", str)) not in KINDS:
        raise ValueError(f"{kind!r} is no kind of finding")
    compare = _field(data, "compare", dict, nothing)
    return Case(
        folder=folder,
        id=_field(data, "finding.id", str),
        kind=kind,
        severity=_field(data, "finding.severity", str),
        node=_field(data, "finding.node", str, nothing),
        branch=_field(data, "finding.branch", str, nothing),
        headline=_field(data, "finding.headline", str),
        causes=tuple(_all(_field(data, "finding.causes", list), "finding.causes", str)),
        shapes=_all(_field(data, "finding.shapes", dict), "finding.shapes", list),
        recipe=Recipe.from_json(_field(data, "recipe", dict)),
        model=folder / _field(data, "model.path", str),
        model_hash=_field(data, "model.sha256", str),
        batch_axes=_all(_field(data, "model.batch_axes", dict), "model.batch_axes", int),
        target=Target.from_json(_field(data, "target", dict), folder),
        compare=None if compare is None else Target.from_json(compare, folder),
        custom_ops=tuple(folder / path for path in _all(_field(data, "custom_ops", list), "custom_ops", str)),
        relax=tuple(_all(_field(data, "relax", list), "relax", str)),
        timeout=_field(data, "timeout", float, int),
        memory=_field(data, "memory", int),
        atol=_field(data, "atol", float, int, nothing),
        rtol=_field(data, "rtol", float, int, nothing),
        reduced_batch_axes=_all(_field(data, "reduced.batch_axes", dict), "reduced.batch_axes", int),
        complexity=tuple(_all(_field(data, "reduced.complexity", list), "reduced.complexity", int)),
        nodes=_field(data, "reduced.nodes", int),
        size=_field(data, "reduced.bytes", int),
        minimal=_field(data, "reduced.minimal", bool),
    )


def case_folders(paths: Iterable[Path]) -> list[Path]:
    """The cases in or under these paths. A hidden folder is a case that is still being written."""
    folders: list[Path] = []
    for path in paths:
        root = path.parent if path.name == RECORD else path
        marks = (mark for name in (RECORD, "repro.py") for mark in root.rglob(name))
        folders += sorted({m.parent for m in marks if not any(p.startswith(".") for p in m.relative_to(root).parts)})
    return list(dict.fromkeys(folders))
