"""The work of `shapefuzz fix`: repair, verify, write, and search the written file afresh."""

import dataclasses
import threading
from collections.abc import Collection
from pathlib import Path

from hypothesis_onnx.inputs.overrides import spellings
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import Condition
from hypothesis_onnx.shapes.parsing import parse_condition
from hypothesis_onnx.shapes.sizes import variables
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
from shapefuzz.reports import notes
from shapefuzz.reports.repairs import distinct_edit_texts, note_texts, refusal_text
from shapefuzz.search.probe import read_proof


def fix_model(path: Path, output: Path, settings: Settings, listener: Listener, stop: threading.Event) -> FixReport:
    """Repair a model, write the copy to `output`, test that file afresh, and return the report.

    A model that cannot be repaired gives a refused report. Files that cannot be used raise InputError.
    """
    settings = with_usable_targets(dataclasses.replace(settings, checks=None, min_dim=max(1, settings.min_dim)))
    reference = settings.compare.file if settings.compare else None
    require_free(output, [path, *settings.samples, reference or path])
    ProgressReporter(str(path), listener).announce("repairing")
    with open_subject(path, settings, stop) as (variant, compared):
        require_free(output, variant.working.weight_files)
        describe = variant.working.describe
        try:
            overrides = overrides_of(variant, settings)
            repaired = repair_model(variant, settings, overrides, compared)
        except NoRepairError as refusal:
            return FixReport(str(path), str(output), "refused", error=f"{path}: {refusal_text(refusal, describe)}")
        write_model(repaired.variant, output)
        settings = _without_pins(settings, read_proof(variant, overrides).space, repaired.names.keys())
    search = _search(output, settings, listener, stop)
    repair = repaired.repair
    edits, proofs, doubts = (note_texts(each, describe) for each in (repair.edits, repair.verified, repair.doubts))
    is_verified = search.status == "passed" and not search.interrupted and not repair.doubts
    return FixReport(
        model=str(path),
        output=str(output),
        status="verified" if is_verified else "doubtful",
        edits=edits,
        verified=proofs,
        doubts=doubts,
        search=search,
        distinct_edits=distinct_edit_texts(repair.edits, describe),
    )


def _without_pins(settings: Settings, space: Space, freed: Collection[str]) -> Settings:
    """Return the settings without the ranges and conditions that hold a freed dim to one size.

    A contract may have accepted `batch = 1` before the repair, which would now leave that dim untried.
    """
    names = spellings(space)
    dims = {}
    for name, spec in settings.dims.items():
        is_freed = name in freed or not variables(names.get(name, 0)).isdisjoint(freed)
        sizes = SizeSet.parse(spec)
        if not (is_freed and sizes and sizes.low == sizes.high):
            dims[name] = spec
    where = tuple(text for text in settings.where if not _pins(parse_condition(text, names), freed))
    return dataclasses.replace(settings, dims=dims, where=where)


def _pins(condition: Condition, freed: Collection[str]) -> bool:
    """Return whether a condition has an equality about one of these dims.

    Such a condition would hold the dim to one size, and so leave the repair untried.
    """
    about = [comparison for comparison in condition.comparisons if not comparison.variables.isdisjoint(freed)]
    return any(comparison.possible.only is not None for comparison in about)


def _search(output: Path, settings: Settings, listener: Listener, stop: threading.Event) -> ModelReport:
    """Test the written file as `run --min-dim 1` would. No case is kept."""
    compare = settings.compare if settings.compare and settings.compare.runtime != "onnx" else None
    with scratch_folder() as scratch:
        fresh = dataclasses.replace(settings, relax=(), compare=compare, checks=None, crashes=scratch, reduce_time=0)
        report = run_model(output, fresh, smoke_search, listener, stop)
    findings = tuple(dataclasses.replace(each, case=None) for each in report.findings)
    starts = [low for dim in report.dims.values() if dim.tied_to is None for low, _ in (*dim.passed, *dim.failed)]
    left_out = (notes.EMPTY_INPUTS,) if starts and 0 not in starts else ()
    return dataclasses.replace(report, findings=findings, not_run=(*report.not_run, *left_out))
