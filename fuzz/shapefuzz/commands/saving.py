"""Reduces a fault and saves it as a case, unless a case that is as good is there already."""

import dataclasses
from pathlib import Path

from hypothesis_onnx.errors import InputError
from shapefuzz.commands.saved_cases import cases_folder
from shapefuzz.commands.targeting import targets_title
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault
from shapefuzz.core.paths import relative
from shapefuzz.core.results import Finding
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.symptoms import INPUT_INDEPENDENT
from shapefuzz.core.targets import Target
from shapefuzz.reduce.reducer import QUICK_SECONDS, Reduced, reduce
from shapefuzz.search.oracle import Oracle
from shapefuzz.store.record import Case, NewerFormat, is_whole, read_case
from shapefuzz.store.writer import CaseWriter


def with_case(finding: Finding, fault: Fault, causes: tuple[str, ...], oracle: Oracle, seconds: float) -> Finding:
    """Reduce a fault for up to `seconds`, save it, and return the finding with the path and the size of its case.

    A case that is there already stays if it is as good, or if a later release wrote it. Raises OSError if the case
    cannot be written.
    """
    folder = cases_folder(oracle) / finding.id
    finding = dataclasses.replace(finding, case=relative(folder))
    try:
        saved = _usable_case(folder, fault, oracle)
    except NewerFormat:
        return finding
    if saved is None or not _is_final(saved, finding, oracle, seconds):
        reduced = reduce(oracle, fault, Budget.of(seconds))
        if saved is None or _is_better(reduced, saved):
            targets = targets_title(oracle.variant, oracle.checks.criteria.reference)
            CaseWriter(finding, fault, reduced, oracle).save(folder, causes, targets)
            saved = read_case(folder)
    size = None if saved.borrowed else saved.size
    return dataclasses.replace(finding, case_nodes=saved.nodes, case_bytes=size, minimal=saved.minimal)


def _is_better(reduced: Reduced, saved: Case) -> bool:
    """Whether a new reduction should replace a saved case: it is simpler, or as simple and now known to be minimal."""
    complexity = tuple(reduced.reproducer.complexity)
    if complexity != saved.complexity:
        return complexity < saved.complexity
    return reduced.minimal and not saved.minimal


def _usable_case(folder: Path, fault: Fault, oracle: Oracle) -> Case | None:
    """The case that is there, if it is whole and still shows the fault. Raises NewerFormat."""
    try:
        saved = read_case(folder)
    except NewerFormat:
        raise
    except InputError:
        return None
    return saved if is_whole(saved, oracle.variant.inputs) and _still_shows(saved, fault, oracle) else None


def _is_final(saved: Case, finding: Finding, oracle: Oracle, seconds: float) -> bool:
    """Whether reducing again could not give a better case."""
    is_same_model = saved.model_hash == oracle.variant.working.digest
    is_same_input = saved.shapes == {name: list(shape) for name, shape in finding.shapes.items()}
    return is_same_model and is_same_input and (saved.minimal or seconds <= QUICK_SECONDS)


def _still_shows(saved: Case, fault: Fault, oracle: Oracle) -> bool:
    """Whether replaying a case would show the fault, with today's model, target and ranges."""
    settings, space, symptom = oracle.settings, oracle.space, fault.symptom
    has_same_reference = saved.compare is None or _is_same(saved.compare, settings.compare)
    if not (saved.model.exists() and _is_same(saved.target, settings.target) and has_same_reference):
        return False
    is_same_model = saved.model_hash == oracle.variant.working.digest
    recipe = space.recipe(saved.recipe.sizes, saved.recipe.patterns, saved.recipe.seed)
    can_be_made_again = recipe == saved.recipe and space.admits(recipe)
    if not can_be_made_again:  # only the case itself still holds the user's sample
        return is_same_model and recipe.sizes == saved.recipe.sizes and saved.recipe.uses_sample
    if is_same_model:
        return True
    if saved.recipe.uses_sample or symptom.kind in INPUT_INDEPENDENT:
        return False
    try:
        return bool(oracle.examine(recipe, [symptom.kind]).shows(symptom.identity))
    except Interrupted:  # there is no time for a better case
        return True


def _is_same(old: Target, new: Target | None) -> bool:
    return new is not None and old.to_json() == new.to_json()
