"""Writes a case's files, and puts the folder in place whole or not at all."""

import contextlib
import json
import platform
import shutil
import time
import uuid
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.signature import fed_ports
from hypothesis_onnx.model.weights import Extent, is_external, load_into, set_extent, tensors_in
from shapefuzz.checks import COSTLY_KINDS, REFERENCE_KINDS
from shapefuzz.core.results import Finding
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import COPIES
from shapefuzz.model.working import WorkingModel
from shapefuzz.reduce.reducer import MOST_CASE_BYTES, Reduced
from shapefuzz.store import documents
from shapefuzz.store.compared import write_compared
from shapefuzz.store.feeds import write_feed
from shapefuzz.store.naming import relative
from shapefuzz.store.record import CASE_FORMAT, RECORD
from shapefuzz.triage.evidence import Evidence
from shapefuzz.version import __version__

# Heavier weights go to a file beside the model, one tensor at a time.
_MOST_INLINE_BYTES = 64 * 2**20
_WEIGHTS = "model.onnx.data"
_OWN_FILES = {
    RECORD,
    *COPIES.values(),
    "model.onnx",
    _WEIGHTS,
    "repro.py",
    "README.md",
    "test_data_set_0",
    "passing",
    "original",
}
_DRAFT = ".draft-"
# A draft this old was left by a run that was killed.
_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class Contents:
    finding: Finding
    evidence: Evidence
    recipe: Recipe
    reduced: Reduced
    # The runtimes and their versions, in words.
    targets: str
    settings: Settings
    # Cases that have one of these in common share a cause.
    causes: tuple[str, ...]
    # For the bug report: what the reduced model gives, and whose bug it looks like.
    message: str
    culprit: str


def save_case(folder: Path, contents: Contents) -> None:
    _put_in_place(folder, lambda draft: _write(draft, contents))


def _put_in_place(folder: Path, write: Callable[[Path], None]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    for old in folder.parent.glob(f"{_DRAFT}*"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(old)
    draft, replaced = (folder.with_name(f"{_DRAFT}{uuid.uuid4().hex}") for _ in range(2))
    try:
        draft.mkdir()
        write(draft)
        with contextlib.suppress(FileNotFoundError):
            for added in (entry for entry in folder.iterdir() if entry.name not in _OWN_FILES):  # the user's notes
                if not (draft / added.name).exists():
                    (shutil.copytree if added.is_dir() else shutil.copy2)(added, draft / added.name)
            folder.rename(replaced)
        try:
            draft.rename(folder)
        except OSError:
            if not (folder / RECORD).exists():  # otherwise another run has just saved the same case
                replaced.rename(folder)
                raise
    finally:
        for leftover in (draft, replaced):
            shutil.rmtree(leftover, ignore_errors=True)


def _write(folder: Path, contents: Contents) -> None:
    variant, reproducer = contents.evidence.variant, contents.reduced.reproducer
    is_borrowed = contents.reduced.is_borrowed
    model = reproducer.model if is_borrowed else _write_model(folder, reproducer.model, variant.working)
    inputs = fed_ports(model.graph)
    write_feed(folder / "test_data_set_0", inputs, reproducer.failing)
    if reproducer.passing is not None:
        write_feed(folder / "passing", inputs, reproducer.passing)
    if _keeps_original(contents):
        write_feed(folder / "original", variant.inputs, contents.evidence.failing)
    record = _record(folder, contents)
    files = {
        RECORD: json.dumps(record, indent=1) + "\n",
        "repro.py": documents.script(model, contents.reduced, contents.settings, record),
        "README.md": documents.bug_report(
            model, reproducer, contents.finding, contents.message, contents.culprit, record
        ),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")


def _keeps_original(contents: Contents) -> bool:
    """A long cache can weigh more than its model, and the recipe makes it again."""
    size = sum(getattr(value, "nbytes", 0) for value in contents.evidence.failing.values())
    return size <= MOST_CASE_BYTES or contents.recipe.uses_sample or contents.finding.kind in REFERENCE_KINDS


def _write_model(folder: Path, reduced: onnx.ModelProto, working: WorkingModel) -> onnx.ModelProto:
    model = deepcopy(reduced)
    for graph in graphs_in(model.graph):
        taken = {node.name for node in graph.node}
        for node in graph.node:
            if (name := working.user_name(node.name)) not in taken:
                node.name = name
                taken.add(name)
    inline = 0
    for tensor in filter(is_external, tensors_in(model)):
        load_into(tensor, working.folder)
        inline += len(tensor.raw_data)
        if inline > _MOST_INLINE_BYTES:
            with (folder / _WEIGHTS).open("ab") as file:
                set_extent(tensor, Extent(_WEIGHTS, file.tell(), file.write(tensor.raw_data)))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return model


def _record(folder: Path, contents: Contents) -> dict[str, Any]:
    finding, variant, reproducer = contents.finding, contents.evidence.variant, contents.reduced.reproducer
    settings, working = contents.settings, variant.working
    fields = ("id", "kind", "severity", "node", "op", "origin", "branch", "message", "shapes", "empty_input", "flaky")
    return {
        "format": CASE_FORMAT,
        "finding": {name: getattr(finding, name) for name in fields}
        | {"headline": finding.diagnosis.headline, "causes": list(contents.causes)},
        "recipe": contents.recipe.to_json(),
        "model": {
            "path": relative(working.path, folder),
            "sha256": working.digest,
            "batch_axes": dict(variant.batch_axes),
            "readings": msgspec.to_builtins(variant.readings) if finding.kind in COSTLY_KINDS else {},
        },
        "target": settings.target.to_json(),
        "compare": write_compared(folder, contents.evidence, reproducer) if finding.kind in REFERENCE_KINDS else None,
        "relax": list(settings.relax),
        "timeout": settings.timeout,
        "memory": settings.memory,
        "custom_ops": [relative(library, folder) for library in settings.custom_ops],
        "atol": settings.atol,
        "rtol": settings.rtol,
        "reduced": {
            "nodes": reproducer.nodes,
            "bytes": reproducer.size,
            "minimal": contents.reduced.minimal,
            "borrowed": contents.reduced.is_borrowed,
            "complexity": reproducer.complexity,
            "batch_axes": dict(reproducer.batch_axes),
            "original_weight_values": sum(reproducer.original_weights.values()),
            "private_inputs": sorted(reproducer.private_inputs),
            "has_original": _keeps_original(contents),
            "original_holds_sample": contents.recipe.uses_sample,
        },
        "versions": {
            "runtime": contents.targets,
            "onnx": onnx.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
            "system": f"{platform.system()} {platform.machine()}",
            "shapefuzz": __version__,
        },
    }
