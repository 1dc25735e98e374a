"""Writes a case's files, and puts the folder in place whole or not at all."""

import contextlib
import json
import platform
import shutil
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from hypothesis_onnx.model.signature import fed_ports
from hypothesis_onnx.semantics.values import Semantics
from shapefuzz.checks import COMPARING_KINDS, REFERENCE_KINDS
from shapefuzz.core.faults import Fault
from shapefuzz.core.paths import relative
from shapefuzz.core.results import Finding
from shapefuzz.core.targets import COPIES
from shapefuzz.model.saving import save_model
from shapefuzz.pipelines.cases import FILES_FOLDER, write_files
from shapefuzz.reduce.reducer import MOST_CASE_BYTES, Reduced
from shapefuzz.reports import diagnosis, symptoms
from shapefuzz.search.oracle import Oracle
from shapefuzz.store import documents
from shapefuzz.store.compared import write_compared
from shapefuzz.store.feeds import write_feed
from shapefuzz.store.record import CASE_FORMAT, RECORD
from shapefuzz.store.stored_semantics import semantics_to_json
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
    FILES_FOLDER,
}
_FINDING_FIELDS = (
    "id",
    "kind",
    "severity",
    "node",
    "op",
    "origin",
    "branch",
    "message",
    "shapes",
    "empty_input",
    "flaky",
)
_DRAFT = ".draft-"
# A draft this old was left by a run that was killed.
_ABANDONED_SECONDS = 3600


def put_in_place(folder: Path, write: Callable[[Path], None]) -> None:
    """Have a case written into a draft, and swap that for the folder. Files that the user has added there are kept."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(folder.parent)
    draft, replaced = _draft_beside(folder), _draft_beside(folder)
    try:
        draft.mkdir()
        write(draft)
        with contextlib.suppress(FileNotFoundError):  # there is no earlier case
            _copy_added_files(folder, draft)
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


def _draft_beside(folder: Path) -> Path:
    return folder.with_name(f"{_DRAFT}{uuid.uuid4().hex}")


def _remove_abandoned_drafts(parent: Path) -> None:
    """Remove the half-written cases that a killed run left. A recent one may belong to a run that goes on."""
    for draft in parent.glob(f"{_DRAFT}*"):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(draft)


def _copy_added_files(old: Path, new: Path) -> None:
    """Copy whatever the user has added to the old folder of a case into the new one."""
    for entry in old.iterdir():
        copy = new / entry.name
        if entry.name in _OWN_FILES or copy.exists():
            continue
        if entry.is_dir():
            shutil.copytree(entry, copy)
        else:
            shutil.copy2(entry, copy)


@dataclass(frozen=True)
class CaseWriter:
    """Writes the case of one finding, whose model has been reduced."""

    finding: Finding
    fault: Fault
    reduced: Reduced
    oracle: Oracle

    def save(self, folder: Path, causes: tuple[str, ...], targets: str) -> None:
        """Write the case into a folder, in place of any that is there.

        Cases that have one of `causes` in common share a cause. `targets` names the runtimes and their versions.
        """
        put_in_place(folder, lambda draft: self._write(draft, causes, targets))

    def _write(self, folder: Path, causes: tuple[str, ...], targets: str) -> None:
        """Write all files of the case: the model, its inputs, case.json, repro.py and README.md."""
        variant, reproducer = self.oracle.variant, self.reduced.reproducer
        model = reproducer.model
        if not self.reduced.is_borrowed:
            model = save_model(model, variant.working, folder / "model.onnx", _MOST_INLINE_BYTES)
        inputs = fed_ports(model.graph)
        write_feed(folder / "test_data_set_0", inputs, reproducer.failing)
        if reproducer.passing is not None:
            write_feed(folder / "passing", inputs, reproducer.passing)
        if self._keeps_original:
            original, _ = self.oracle.feeds.of(self.fault)
            write_feed(folder / "original", variant.inputs, original)
        reference, compare = self.oracle.checks.criteria.reference, None
        if reference and self.finding.kind in REFERENCE_KINDS:
            compare = write_compared(folder, reference, self.oracle, self.fault, reproducer)
        pipeline = write_files(folder, reproducer.model, variant.working)
        record = self._record(folder, causes, targets) | {"compare": compare, "pipeline": pipeline}
        message, culprit = symptoms.message(self.reduced.symptom), diagnosis.culprit(self.fault)
        files = {
            RECORD: json.dumps(record, indent=1) + "\n",
            "repro.py": documents.script(model, self.reduced, self.oracle.settings, record),
            "README.md": documents.bug_report(model, reproducer, self.finding, message, culprit, record),
        }
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")

    @property
    def _keeps_original(self) -> bool:
        """Whether the full model's failing input is saved too.

        A long cache can weigh more than its model, so a large input is left to be made again from the recipe. A user's
        sample and the input of a comparison are always kept.
        """
        original, _ = self.oracle.feeds.of(self.fault)
        size = sum(getattr(value, "nbytes", 0) for value in original.values())
        return size <= MOST_CASE_BYTES or self.fault.failing.uses_sample or self.finding.kind in REFERENCE_KINDS

    def _record(self, folder: Path, causes: tuple[str, ...], targets: str) -> dict[str, Any]:
        """The content of case.json, which docs/formats.md describes."""
        finding, settings, variant = self.finding, self.oracle.settings, self.oracle.variant
        facts = {name: getattr(finding, name) for name in _FINDING_FIELDS}
        return {
            "format": CASE_FORMAT,
            "finding": facts | {"headline": finding.diagnosis.headline, "causes": list(causes)},
            "recipe": self.fault.failing.to_json(),
            "model": {
                "path": relative(variant.working.path, folder),
                "sha256": variant.working.digest,
                "batch_axes": _batch_axes(variant.semantics),
            },
            "target": settings.target.to_json(),
            "relax": list(settings.relax),
            "batch_dim": settings.batch_dim,
            "masks": list(settings.masks),
            "timeout": settings.timeout,
            "memory": settings.memory,
            "custom_ops": [relative(library, folder) for library in settings.custom_ops],
            "atol": settings.atol,
            "rtol": settings.rtol,
            "reduced": self._about_reduction(),
            "versions": {
                "runtime": targets,
                "onnx": onnx.__version__,
                "numpy": np.__version__,
                "python": platform.python_version(),
                "system": f"{platform.system()} {platform.machine()}",
                "shapefuzz": __version__,
            },
        }

    def _about_reduction(self) -> dict[str, Any]:
        """Return the `reduced` section of case.json."""
        reproducer = self.reduced.reproducer
        needs_semantics = self.finding.kind in COMPARING_KINDS
        return {
            "nodes": reproducer.nodes,
            "bytes": reproducer.size,
            "minimal": self.reduced.minimal,
            "borrowed": self.reduced.is_borrowed,
            "complexity": list(reproducer.complexity),
            "batch_axes": _batch_axes(reproducer.semantics.within(reproducer.failing)),
            "semantics": semantics_to_json(reproducer.semantics, reproducer.graph) if needs_semantics else {},
            "original_weight_values": sum(reproducer.original_weights.values()),
            "private_inputs": sorted(reproducer.private_inputs),
            "has_original": self._keeps_original,
            "original_holds_sample": self.fault.failing.uses_sample,
        }


def _batch_axes(semantics: Semantics) -> dict[str, int]:
    return semantics.batch.axes if semantics.batch else {}
