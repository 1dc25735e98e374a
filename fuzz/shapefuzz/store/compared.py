"""What a case keeps of the other side of a comparison: its file, and what a reference returned."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

from onnx import numpy_helper

from shapefuzz.compare.references import Reference
from shapefuzz.compare.references.other_models import FEED_FOLDERS
from shapefuzz.core.faults import Fault
from shapefuzz.core.paths import relative
from shapefuzz.core.targets import COPIES
from shapefuzz.model.tracing import arrays_of
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search.oracle import Oracle

_MOST_COPIED_BYTES = 16 * 2**20


def write_compared(
    folder: Path, reference: Reference, oracle: Oracle, fault: Fault, reproducer: Reproducer
) -> dict[str, Any]:
    """Save a reference's answers and, if it is small, its file. Return the `compare` section of case.json.

    The folders of the case's inputs must be there already.
    """
    target = reference.runner.target
    if reference.is_authority:
        _write_answers(folder, reference, oracle, fault, reproducer)
    if target.file is None:
        return target.to_json()
    copy = _name_of_copy(reference, target.file)
    if copy:
        shutil.copyfile(target.file, folder / copy)
    with target.file.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return target.to_json() | {"file": {"path": relative(target.file, folder), "sha256": digest, "copy": copy}}


def _name_of_copy(reference: Reference, file: Path) -> str | None:
    """Return the name under which a case keeps a copy of the reference's file.

    None for a file that is code, is large, or would not work alone under that name.
    """
    name = COPIES.get(reference.runner.target.runtime)
    if name is None or file.stat().st_size > _MOST_COPIED_BYTES:
        return None
    if reference.working and (reference.working.weight_files or file.suffix != Path(name).suffix):
        return None
    return name


def _write_answers(folder: Path, reference: Reference, oracle: Oracle, fault: Fault, reproducer: Reproducer) -> None:
    """Store what the reference returns beside each of the case's inputs, so that repro.py needs no reference."""
    failing, passing = oracle.feeds.of(fault)
    whole, reduced = oracle.variant, oracle.variant.edited(reproducer.model)
    asked = ((reduced, failing), (reduced, passing), (whole, failing))
    for name, (variant, feed) in zip(FEED_FOLDERS, asked, strict=True):
        outcome = None if feed is None else reference.run(variant, feed)
        answers = arrays_of(outcome.outputs) if isinstance(outcome, Outcome) else {}
        for place, port in enumerate(variant.outputs):
            if port.name in answers:
                tensor = numpy_helper.from_array(answers[port.name], port.name)
                (folder / name / f"output_{place}.pb").write_bytes(tensor.SerializeToString())
