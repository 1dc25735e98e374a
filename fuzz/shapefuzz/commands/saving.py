"""Reduces a fault and saves it as a case, unless a case that is as good is there already."""

import contextlib
import dataclasses
from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from shapefuzz.checks import WHATEVER_THE_INPUT
from shapefuzz.commands.draft import Draft
from shapefuzz.core.budget import Budget
from shapefuzz.core.results import Finding
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import Interrupted
from shapefuzz.reduce.reducer import QUICK_SECONDS, reduce
from shapefuzz.reports import diagnosis
from shapefuzz.reports.statements import say
from shapefuzz.search.searching import Search
from shapefuzz.store import naming
from shapefuzz.store.record import Case, NewerFormat, case_folders, is_whole, read_case
from shapefuzz.store.writer import Contents, save_case
from shapefuzz.triage.investigation import Fault


def model_cases(model: Path, settings: Settings) -> Path:
    return settings.crashes / naming.model_folder(model, settings.project)


def saved_recipes(space: Space, settings: Settings, draft: Draft) -> list[Recipe]:
    """Those of saved cases whose sizes still lie inside what is tested."""
    recipes = []
    for folder in case_folders([model_cases(Path(draft.model), settings)]):
        try:
            was = read_case(folder).recipe
        except InputError as error:
            draft.note(str(error))
            continue
        now = space.recipe(was.sizes, was.patterns, was.seed)
        if all(was.sizes.get(name, size) == size for name, size in now.sizes.items()):
            recipes.append(now)
    return recipes


def with_case(
    finding: Finding, fault: Fault, causes: tuple[str, ...], search: Search, settings: Settings, targets: str
) -> Finding:
    """Raises OSError when the case cannot be written."""
    working, recipe = search.variant.working, fault.pair.failing
    folder = model_cases(working.path, settings) / finding.id
    finding = dataclasses.replace(finding, case=naming.relative(folder))
    saved: Case | None = None
    try:
        saved = read_case(folder)
    except NewerFormat:
        return finding
    except InputError:
        pass
    same_model = saved is not None and saved.model_hash == working.digest
    if saved and not is_whole(saved, search.variant.inputs):
        saved = None
    if saved and not _still_shows(saved, fault, search, settings, same_model):
        saved = None
    same_input = saved is not None and saved.shapes == {name: list(shape) for name, shape in finding.shapes.items()}
    is_final = saved is not None and (saved.minimal or settings.reduce_time <= QUICK_SECONDS)
    if not (saved and is_final and same_model and same_input):
        reduced = reduce(
            fault.evidence,
            fault.cause.node if fault.cause else None,
            recipe.uses_sample,
            Budget.of(settings.reduce_time),
        )
        best = reduced.reproducer
        if saved is None or (*best.complexity, not reduced.minimal) < (*saved.complexity, not saved.minimal):
            words = say(reduced.symptom), diagnosis.culprit(fault)
            save_case(folder, Contents(finding, fault.evidence, recipe, reduced, targets, settings, causes, *words))
            saved = read_case(folder)
    size = None if saved.borrowed else saved.size
    return dataclasses.replace(finding, case_nodes=saved.nodes, case_bytes=size, minimal=saved.minimal)


def _still_shows(saved: Case, fault: Fault, search: Search, settings: Settings, same_model: bool) -> bool:
    """Whether replaying a case would show the fault, with today's model, target and ranges."""
    symptom = fault.pair.symptom
    targets = [(saved.target, settings.target), (saved.compare, saved.compare and settings.compare)]
    if not saved.model.exists() or any((old and old.to_json()) != (new and new.to_json()) for old, new in targets):
        return False
    recipe = search.space.recipe(saved.recipe.sizes, saved.recipe.patterns, saved.recipe.seed)
    if recipe != saved.recipe or not search.space.admits(recipe):
        return same_model and recipe.sizes == saved.recipe.sizes and saved.recipe.uses_sample
    if same_model or saved.recipe.uses_sample or symptom.kind in WHATEVER_THE_INPUT:
        return same_model
    with contextlib.suppress(Interrupted):
        return bool(search.examine(recipe, [symptom.kind]).shows(symptom.identity))
    return True
