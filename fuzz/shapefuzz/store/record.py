"""Reads case.json. The format is described in docs/formats.md."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import LEFT_PADDED
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.signature import Port, read_inputs
from hypothesis_onnx.semantics.values import Semantics
from shapefuzz.checks import KINDS
from shapefuzz.core.targets import Target
from shapefuzz.store.feeds import holds_feed
from shapefuzz.store.stored_semantics import semantics_of_release_0_1

CASE_FORMAT = 1
RECORD = "case.json"
_WAY_OUT = "Restore it from version control, or delete its folder and run again."


class NewerFormat(InputError):
    """A later release wrote it, so it is never replaced."""


_OF_FINDING = ("id", "kind", "severity", "node", "branch", "headline", "causes", "shapes")
_OF_REDUCTION = ("complexity", "nodes", "minimal", "borrowed", "has_original", "semantics")
# Where each field stands in case.json, if not at the top under its own name.
_PLACES = {
    **{name: f"finding.{name}" for name in _OF_FINDING},
    **{name: f"reduced.{name}" for name in _OF_REDUCTION},
    "model": "model.path",
    "model_hash": "model.sha256",
    "size": "reduced.bytes",
}


class Versioned(msgspec.Struct):
    """The one field that every format of a stored file has."""

    format: int


class Case(msgspec.Struct, frozen=True, kw_only=True, rename=_PLACES):
    """What replaying a saved case needs to know of it. Its paths start from the working directory."""

    folder: Path
    id: str
    kind: str
    severity: str
    node: str | None = None
    branch: str | None = None
    headline: str
    # Cases that have one of these in common share a cause.
    causes: tuple[str, ...]
    shapes: Mapping[str, list[int]]
    recipe: Recipe
    model: Path
    model_hash: str
    # What the inputs of the reduced model mean.
    semantics: Semantics
    target: Target
    compare: Target | None = None
    custom_ops: tuple[Path, ...]
    relax: tuple[str, ...]
    batch_dim: str | None = None
    masks: tuple[str, ...] = ()
    timeout: float
    memory: int
    atol: float | None = None
    rtol: float | None = None
    complexity: tuple[int, ...]
    nodes: int
    size: int
    minimal: bool
    # It holds no model, since none could be made small.
    borrowed: bool = False
    # Otherwise the input of the full model was too large to keep, and is made from the recipe.
    has_original: bool = True

    @property
    def reduced_model(self) -> Path:
        return self.model if self.borrowed else self.folder / "model.onnx"

    @property
    def is_left_padded(self) -> bool:
        return LEFT_PADDED in self.recipe.patterns.values()

    def inputs_folder(self, reduced: bool) -> Path | None:
        """Where the failing input of the reduced model or of the full one is, unless it was not kept."""
        if reduced:
            return self.folder / "test_data_set_0"
        return self.folder / "original" if self.has_original else None


def read_case(folder: Path) -> Case:
    """Return the case that is saved in a folder.

    Raises InputError if its record is missing or damaged, and NewerFormat if a later release wrote it.
    """
    path = folder / RECORD
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {_WAY_OUT}") from None
    return parse_case(content, folder)


def parse_case(content: bytes, folder: Path) -> Case:
    """Return the case that the bytes of a case.json describe. It raises as `read_case` does."""
    path = folder / RECORD
    try:
        data = json.loads(content)  # msgspec's own decoder refuses the escapes of a path that is not UTF-8
        version = msgspec.convert(data, Versioned).format
        if version > CASE_FORMAT:
            raise NewerFormat(
                f"{path} has format {version}, and this release reads up to {CASE_FORMAT}. Upgrade shapefuzz."
            )
        return _case(data, folder)
    except NewerFormat:
        raise
    except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged: {error}. {_WAY_OUT}") from None


def _case(data: dict[str, Any], folder: Path) -> Case:
    """Make a Case of a parsed case.json. A record of release 0.1 has no semantics, so they are derived for it."""
    fields = _flattened(data)
    fields["folder"] = ""  # like every path, it is joined to the folder below
    fields["recipe"] = Recipe.from_json(data.get("recipe"))
    for key in ("target", "compare"):
        if data.get(key) is not None:
            fields[key] = Target.from_json(data[key], folder)
    if "reduced.semantics" not in fields:
        readings = msgspec.convert(fields.get("model.readings", {}), dict[str, dict[str, Any]])
        batch_axes = msgspec.convert(fields.get("reduced.batch_axes"), dict[str, int])
        fields["reduced.semantics"] = semantics_of_release_0_1(readings, batch_axes)
    case = msgspec.convert(fields, Case, dec_hook=lambda _, path: folder / path)
    if case.kind not in KINDS:
        raise ValueError(f"{case.kind!r} is no kind of finding")
    return case


def _flattened(data: dict[str, Any]) -> dict[str, Any]:
    """The record with each field of each section also at the top, under a name such as "finding.id"."""
    fields = dict(data)
    for name, section in data.items():
        if isinstance(section, dict):
            fields.update({f"{name}.{key}": value for key, value in section.items()})
    return fields


def is_whole(case: Case, inputs: Sequence[Port]) -> bool:
    """Whether its files are all there and can be read, given the full model's inputs. Git often ignores *.onnx."""
    try:
        own_inputs = inputs if case.borrowed else read_inputs(read_model(case.reduced_model, light=True), "")
    except InputError:
        return False
    feeds = {"test_data_set_0": own_inputs}
    if case.has_original:
        feeds["original"] = inputs
    if (case.folder / "passing").exists():
        feeds["passing"] = own_inputs
    has_documents = all((case.folder / name).is_file() for name in ("repro.py", "README.md"))
    return has_documents and all(holds_feed(case.folder / name, ports) for name, ports in feeds.items())


def case_folders(paths: Iterable[Path]) -> list[Path]:
    """The cases in or under these paths. One that has lost its record is still known by its script."""
    folders: list[Path] = []
    for path in paths:
        root = path.parent if path.name == RECORD else path
        marks = [*root.rglob(RECORD), *root.rglob("repro.py")]
        folders += sorted({mark.parent for mark in marks if not _is_hidden(mark.relative_to(root))})
    return list(dict.fromkeys(folders))


def _is_hidden(path: Path) -> bool:
    """A case is in a hidden folder while it is being written."""
    return any(part.startswith(".") for part in path.parts)
