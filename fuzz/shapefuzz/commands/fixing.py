"""The work of `shapefuzz fix`: mend, verify, write, and search the written file afresh."""

import dataclasses
import re
import threading
from collections.abc import Mapping
from pathlib import Path

from shapefuzz.commands.feeding import overrides_of
from shapefuzz.commands.opening import open_subject, with_usable_targets
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import run_model
from shapefuzz.core.events import Listener
from shapefuzz.core.repairs import FixReport, NoRepairError
from shapefuzz.core.results import ModelReport
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import Settings
from shapefuzz.repair.repairing import repair_model
from shapefuzz.repair.writing import require_free, write_model
from shapefuzz.reports.repairs import distinct_edit_texts, note_texts, refusal_text


def fix_model(path: Path, output: Path, settings: Settings, listener: Listener, stop: threading.Event) -> FixReport:
    """A model that cannot be repaired gives a refused report. Files that cannot be used raise InputError."""
    settings = with_usable_targets(dataclasses.replace(settings, checks=None, min_dim=max(1, settings.min_dim)))
    reference = settings.compare.file if settings.compare else None
    require_free(output, [path, *settings.samples, reference or path])
    ProgressReporter(str(path), listener).announce("mending")
    with open_subject(path, settings, stop) as (variant, compared):
        require_free(output, variant.working.weight_files)
        describe = variant.working.describe
        try:
            mended = repair_model(variant, settings, overrides_of(variant, settings), compared)
        except NoRepairError as refusal:
            return FixReport(str(path), str(output), "refused", error=f"{path}: {refusal_text(refusal, describe)}")
        write_model(mended.variant, output)
    search = _search(output, settings, mended.names, listener, stop)
    repair = mended.repair
    edits, proofs, doubts = (note_texts(each, describe) for each in (repair.edits, repair.verified, repair.doubts))
    is_verified = search.status == "passed" and not search.interrupted and not repair.doubts
    report = FixReport(str(path), str(output), "verified" if is_verified else "doubtful", edits, proofs, doubts, search)
    return dataclasses.replace(report, distinct_edits=distinct_edit_texts(repair.edits, describe))


def _search(
    output: Path, settings: Settings, names: Mapping[str, str], listener: Listener, stop: threading.Event
) -> ModelReport:
    """A contract that accepted a pinned size would leave the freed dim untried. No case is kept."""
    dims = {dim: spec for dim, spec in settings.dims.items() if not (dim in names and spec.isdecimal())}
    where = tuple(
        text for text in settings.where if "==" not in text or names.keys().isdisjoint(re.findall(r"\w+", text))
    )
    compare = settings.compare if settings.compare and settings.compare.runtime != "onnx" else None
    with scratch_folder() as scratch:
        fresh = dataclasses.replace(
            settings, dims=dims, where=where, relax=(), compare=compare, checks=None, crashes=scratch, reduce_time=0
        )
        report = run_model(output, fresh, smoke_search, listener, stop)
    return dataclasses.replace(report, findings=tuple(dataclasses.replace(each, case=None) for each in report.findings))
