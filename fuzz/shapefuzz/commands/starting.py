"""The start of a model's test: load it, read its graph, and find an input that runs."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.shapes.conditions import FALSE
from hypothesis_onnx.shapes.parsing import is_unread_formula
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.commands.ranges import notes_on_declarations, outside_sizes
from shapefuzz.commands.targeting import load_on_targets, release_notes, target_notes
from shapefuzz.compare.references import Reference
from shapefuzz.core.budget import Budget
from shapefuzz.core.settings import Settings
from shapefuzz.core.severity import Hindrance, Untested
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.variant import Variant
from shapefuzz.reports import notes
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.probe import Probed, declared_proof, probe, read_proof
from shapefuzz.search.proof import Proof
from shapefuzz.search.runlog import RunLog
from shapefuzz.search.searching import Search
from shapefuzz.search.workload import DEFAULT_SECONDS

_LONGEST_PROBE_SECONDS = 300
# The sizes of the input that is saved with a load error: for the sides of a picture, and for any other dim.
_GUESSED_SIDE, _GUESSED_SIZE = 32, 2
# Nobody would type more numbers than this for one input.
_LONGEST_TYPED_LIST = 6


class Start(NamedTuple):
    # If its oracle has no bases, no input ran, and there is nothing to explore.
    search: Search
    notes: list[str]
    untested: Untested | None = None


def oracle_for(variant: Variant, probed: Probed, settings: Settings, reference: Reference | None) -> Oracle:
    """Return the oracle for a model that has been probed. This is where the meaning of the inputs is read, once."""
    semantics = probed.proof.semantics(next(iter(probed.bases), None))
    return Oracle(variant.with_semantics(semantics), probed.proof, probed.bases, settings, reference)


def start_search(
    variant: Variant, reference: Reference | None, settings: Settings, progress: ProgressReporter
) -> Start:
    """Load a model, analyse its graph, find inputs that run, and return a search that is ready to explore.

    If it does not load, or no input runs, the search has no bases, and its log holds whatever fault was seen.
    """
    said: list[str] = []
    overrides = overrides_of(variant, settings, said.append)
    proof = _load_and_read(variant, reference, overrides, progress)
    if proof is None:
        return Start(_of_a_load_error(variant, overrides, settings, reference), said)
    said += target_notes(variant, reference)
    started, budget = time.monotonic(), Budget.of(min(settings.time or DEFAULT_SECONDS, _LONGEST_PROBE_SECONDS))
    probed = probe(variant, proof, overrides, settings.memory, budget)
    is_late = budget.left <= 0
    oracle = oracle_for(variant, probed, settings, reference)
    search = Search(oracle, RunLog(oracle.space, started), probed.refused, progress.tick)
    progress.follow(search.log)
    if not probed.bases:
        return _nothing_passed(search, said, is_late)
    search.ask_input_independent_checks()
    return Start(search, said + _notes_on_inputs(oracle))


def _load_and_read(
    variant: Variant, reference: Reference | None, overrides: Overrides, progress: ProgressReporter
) -> Proof | None:
    """Analyse the graph while the worker loads the model, and return the proof. None if the model does not load."""
    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(variant.load)
        progress.announce("reading the graph")
        try:
            proof = read_proof(variant, overrides)
        except Exception:
            if load_on_targets(variant, reference, loading.result()).ok:
                raise
            return None  # the nodes of such a model may mean nothing
        return proof if load_on_targets(variant, reference, loading.result()).ok else None


def _of_a_load_error(variant: Variant, overrides: Overrides, settings: Settings, reference: Reference | None) -> Search:
    """Return a search whose log holds only the model's load error.

    Any input shows it, so one is made from the signature alone.
    """
    proof = declared_proof(variant, overrides)
    space = proof.space
    search = Search(Oracle(variant, proof, [], settings, reference), RunLog(space))
    sizes = {name: _GUESSED_SIDE if dim.kind == "side" else _GUESSED_SIZE for name, dim in space.dims.items()}
    recipe = space.recipe(sizes)
    feed = space.feed(recipe)
    search.log.add_candidate(recipe, search.oracle.checks.raised(feed, variant.run(feed)), None)
    return search


def _nothing_passed(search: Search, said: list[str], is_late: bool) -> Start:
    """Return the start of a model on which no input ran. `is_late` says that the time ran out.

    That is a failure if the user's sample fails, if the graph shows that every size must fail, or if an input runs with
    optimisation off. Otherwise our inputs may be at fault, and the model is untested.
    """
    oracle = search.oracle
    for recipe in oracle.space.sample_recipes:
        for symptom in oracle.examine(recipe, ()).symptoms:
            search.consider(recipe, symptom)
    if search.log.failures:
        return Start(search, [*said, notes.SAMPLE_FAILS])
    for recipe in (*_furthest_inputs(search), *search.refused):
        if _fails_at_every_size(oracle, recipe):
            for symptom in oracle.examine(recipe, ()).symptoms:
                search.log.add_candidate(recipe, symptom, None)
            if search.log.failures:
                return Start(search, [*said, notes.FAILS_AT_EVERY_SIZE])
    if search.refused:
        commonest = search.refused[0]
        is_valid = oracle.variant.run(oracle.space.feed(commonest), optimise=False).ok
        for symptom in oracle.examine(commonest, ()).symptoms:
            search.log.add_candidate(commonest, symptom, None if is_valid else WarningReason(Because.NOTHING_PASSED))
        if search.log.failures:
            return Start(search, [*said, notes.RUNS_ONLY_UNOPTIMISED])
    space = oracle.space
    guessed = [name for name, role in space.roles.items() if role.is_guess or role.kind in ("size", "count")]
    # `--values grid=14,20` is a choice of two values, but for an input of two numbers it may be meant as the two.
    listed = [name for name, role in space.roles.items() if role.kind == "choice"]
    lists = [space.ports[name] for name in (*guessed, *listed) if _is_a_short_list(space.ports[name])]
    return Start(search, said, Untested(Hindrance.NOTHING_PASSED, (is_late, guessed, lists[0] if lists else None)))


def _is_a_short_list(port: Port) -> bool:
    return not port.is_float and len(port.shape or ()) == 1 and 1 < (port.fixed_count or 0) <= _LONGEST_TYPED_LIST


def _furthest_inputs(search: Search) -> list[Recipe]:
    """Return inputs that get as far as a guard that no size meets. Other guards only stop some sizes before it.

    When nothing has run, such an input can show that the model is at fault, and not our choice of sizes.
    """
    proof = search.oracle.proof
    if not search.refused:
        return []
    hopeless = [guard for guard in proof.analysis.guards if guard.condition == FALSE]
    found = [proof.breaking(guard, search.refused[0]) for guard in hopeless]
    return [recipe for recipe in found if recipe]


def _fails_at_every_size(oracle: Oracle, recipe: Recipe) -> bool:
    """Whether no size meets the graph's guards, and the runtime refuses this input at one of their nodes."""
    analysis = oracle.proof.analysis
    if not oracle.proof.is_of_target or analysis.formula != FALSE or oracle.space.unusual_input(recipe):
        return False
    guarded = {guard.node for guard in analysis.guards if not guard.depends_on_data}
    return any(symptom.node in guarded for symptom in oracle.examine(recipe, ()).symptoms)


def _unread_formulas(variant: Variant, space: Space) -> list[str]:
    """Return the outputs' dims whose names look like formulas, and which nothing can check."""
    names: list[str] = []
    for port in variant.outputs:
        names += [dim for dim in port.shape or () if isinstance(dim, str) and dim not in space.labels.values()]
    return [name for name in dict.fromkeys(names) if is_unread_formula(name)]


def _notes_on_inputs(oracle: Oracle) -> list[str]:
    """Return the report's notes on what is assumed about the inputs, and on what that leaves untested."""
    space, variant, said = oracle.space, oracle.variant, []
    if oracle.proof.covers_target:
        said += release_notes(variant)
    reference = oracle.checks.criteria.reference
    said += notes_on_declarations(space, has_reference=reference is not None and reference.is_authority)
    for sample in space.samples:
        if outside := outside_sizes(space, oracle.settings.min_dim, sample):
            said.append(notes.sample_outside(outside))
    if unknown := [name for name, role in space.roles.items() if role.kind == "unknown" and not role.samples]:
        said.append(notes.few_values(unknown))
    if unread := _unread_formulas(variant, space):
        said.append(notes.unread_formulas(unread))
    first = next((port for port in variant.inputs if port.shape), None)
    shape = first.shape or () if first else ()
    has_a_batch_of_one = len(shape) > 1 and shape[0] == 1 and not space.batch
    if variant.inputs and (has_a_batch_of_one or not space.labels):
        said.append(notes.fixed_axes(first.name if first else None, bool(space.labels)))
    return said
