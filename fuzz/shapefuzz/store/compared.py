"""What a case keeps of the other side of a comparison: its file, and what a reference returned."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from onnx import numpy_helper

from shapefuzz.core.targets import COPIES
from shapefuzz.model.counterpart import Compared
from shapefuzz.model.references import FEED_FOLDERS
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.store.naming import relative
from shapefuzz.triage.evidence import Evidence

_MOST_COPIED_BYTES = 16 * 2**20


def write_compared(folder: Path, evidence: Evidence, reproducer: Reproducer) -> dict[str, Any]:
    """Returns the `compare` of case.json. The folders of the inputs must be there."""
    compared = Compared(evidence.variant)
    target, reference = compared.runner.target, compared.reference
    if reference:
        _write_answers(folder, evidence, reproducer)
    if target.file is None:
        return target.to_json()
    is_whole = not (reference and reference.working and reference.working.weight_files)
    copy = COPIES.get(target.runtime) if is_whole and target.file.stat().st_size <= _MOST_COPIED_BYTES else None
    if copy and reference and target.file.suffix != Path(copy).suffix:  # its suffix says how it is read
        copy = None
    if copy:
        shutil.copyfile(target.file, folder / copy)
    with target.file.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return target.to_json() | {"file": {"path": relative(target.file, folder), "sha256": digest, "copy": copy}}


def _write_answers(folder: Path, evidence: Evidence, reproducer: Reproducer) -> None:
    whole, reduced = evidence.variant, evidence.variant.edited(reproducer.model)
    asked = ((reduced, evidence.failing), (reduced, evidence.passing), (whole, evidence.failing))
    for name, (variant, feed) in zip(FEED_FOLDERS, asked, strict=True):
        if feed is not None and isinstance(outcome := next(Compared(variant).readings(feed))[0], Outcome):
            for place, port in enumerate(variant.outputs):
                if (value := outcome.outputs.get(port.name)) and isinstance(value.data, np.ndarray):
                    tensor = numpy_helper.from_array(value.data, port.name)
                    (folder / name / f"output_{place}.pb").write_bytes(tensor.SerializeToString())
