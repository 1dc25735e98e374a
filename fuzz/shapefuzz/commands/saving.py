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
from shapefuzz.reports.diagnosis import shown_shapes
from shapefuzz.search.background import Job
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.searching import Search
from shapefuzz.store.record import Case, NewerFormat, is_whole, read_case
from shapefuzz.store.writer import CaseWriter


class PendingCase:
    """The case of one fault. It is reduced in the background, while triage goes on, and is saved afterwards.

    A case that is there already stays if it is as good, or if a later release wrote it.
    """

    def __init__(self, finding_id: str, fault: Fault, search: Search, seconds: float) -> None:
        """Begin to reduce a fault for up to `seconds`. That needs its two inputs and its cause, but not its trigger."""
        self._oracle, self._background = search.oracle, search.background
        self._folder = cases_folder(search.oracle) / finding_id
        self._saved: Case | None = None
        self._reduction: Job[Reduced] | None = None
        try:
            self._saved = _usable_case(self._folder, fault, self._oracle)
        except NewerFormat:
            return
        if self._saved is None or not _is_final(self._saved, fault, self._oracle, seconds):
            self._reduction = self._background.submit(lambda oracle: reduce(oracle, fault, Budget.of(seconds)))

    @property
    def is_ready(self) -> bool:
        """Whether to save it now: it is reduced, or there is no background to wait for."""
        return self._reduction is None or self._reduction.future.done() or not self._background.is_available

    def save(self, finding: Finding, fault: Fault, causes: tuple[str, ...]) -> Finding:
        """Write the case, and return the finding with its path and its size. Raises OSError if it cannot be written."""
        oracle, saved = self._oracle, self._saved
        finding = dataclasses.replace(finding, case=relative(self._folder))
        if self._reduction:
            reduced = self._background.result(self._reduction)
            if saved is None or _is_better(reduced, saved):
                targets = targets_title(oracle.variant, oracle.checks.criteria.reference)
                CaseWriter(finding, fault, reduced, oracle).save(self._folder, causes, targets)
                saved = read_case(self._folder)
        if saved is None:
            return finding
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


def _is_final(saved: Case, fault: Fault, oracle: Oracle, seconds: float) -> bool:
    """Whether reducing again could not give a better case."""
    is_same_model = saved.model_hash == oracle.variant.working.digest
    is_same_input = saved.shapes == {name: list(shape) for name, shape in shown_shapes(fault, oracle.space).items()}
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
