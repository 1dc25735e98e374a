"""The test of one model, from opening it to its report. Each command brings its own way to explore."""

import contextlib
import dataclasses
import itertools
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import FALSE
from shapefuzz.checks import KINDS
from shapefuzz.commands.draft import Draft
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.commands.findings import settle
from shapefuzz.commands.known import with_known
from shapefuzz.commands.opening import with_usable_targets
from shapefuzz.commands.ranges import outside_sizes
from shapefuzz.commands.targeting import load_on_targets, target_notes, targets_title, with_comparison
from shapefuzz.core.budget import Budget
from shapefuzz.core.events import Finished, Listener
from shapefuzz.core.faults import NothingPassed
from shapefuzz.core.results import ModelReport, SkippedCase
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.verdicts import RAISED_KINDS
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant, open_variant
from shapefuzz.reports import notes
from shapefuzz.reports.envelopes import envelope_report
from shapefuzz.search.envelope import Envelope
from shapefuzz.search.phases import DEFAULT_SECONDS
from shapefuzz.search.probe import declared_proof, probe, read_proof
from shapefuzz.search.runlog import RunLog
from shapefuzz.search.searching import Search
from shapefuzz.triage.patterns import Pattern

# Enough of a traceback to find a bug by, and little enough for one line.
_FRAMES_SHOWN = 6
_LONGEST_PROBE_SECONDS = 300
_MOST_SKIPPED_CASES = 20
Explore = Callable[[Search, Settings, Draft], None]


def run_model(
    path: Path, settings: Settings, explore: Explore, listener: Listener, stop: threading.Event
) -> ModelReport:
    """Whatever goes wrong becomes an untested report that keeps its findings, so that other models still run."""
    draft = Draft(str(path), listener, notes=list(settings.notes))
    try:
        settings = with_usable_targets(settings)
        with open_variant(path, settings, stop) as variant:
            report = _test(variant, settings, explore, draft)
    except OSError:  # such as a full disk, which is no better for the next model
        raise
    except Exception as error:
        report = ModelReport(
            str(path),
            "untested",
            findings=with_known(draft.findings.values(), settings.known),
            target=draft.targets,
            seed=settings.seed,
            error=_why_untested(path, error),
            interrupted=stop.is_set(),
        )
    listener(Finished(report))
    return report


def _test(variant: Variant, settings: Settings, explore: Explore, draft: Draft) -> ModelReport:
    search = None
    with contextlib.suppress(Interrupted, OutOfTime):
        search = _begin(variant, settings, draft)
        if search.log.bases:
            explore(search, settings, draft)
    seconds = search.log.seconds if search else 0
    if search:
        settle(search, settings, draft)
        variant.working.require_unchanged()
    for accident in variant.executor.accidents:
        draft.note(notes.accident(accident))
    report = _report(variant, search, settings, draft, seconds)
    return with_comparison(report, variant, search.space, settings) if search and search.log.bases else report


def _begin(variant: Variant, settings: Settings, draft: Draft) -> Search:
    """Load the model and find an input that runs. Without one, there is nothing to explore."""
    overrides = overrides_of(variant, settings, draft.note)
    draft.announce("loading")
    draft.targets = targets_title(variant)
    if not load_on_targets(variant).ok:
        proof = declared_proof(variant, overrides)
        draft.log = log = RunLog(proof.space, [])
        search = Search(variant, proof, log, settings)
        recipe = log.space.recipe({name: 32 if dim.kind == "side" else 2 for name, dim in log.space.dims.items()})
        outcome = variant.run(feed := log.space.feed(recipe))
        log.suspect(recipe, search.examiner.raised(feed, outcome, None, 0), None)
        return search
    draft.notes += target_notes(variant)
    draft.announce("reading the graph")
    proof = read_proof(variant, overrides)
    started, budget = time.monotonic(), Budget.of(min(settings.time or DEFAULT_SECONDS, _LONGEST_PROBE_SECONDS))
    probed = probe(variant, proof, overrides, settings.memory, budget)
    space = probed.proof.space
    draft.log = log = RunLog(space, probed.bases, started)
    search = Search(variant, probed.proof, log, settings, draft.show_progress)
    if not probed.bases:
        _nothing_passed(search, probed.refused, draft, is_late=budget.left <= 0)
        return search
    log.refused = probed.refused
    for symptom in search.ask_once(probed.bases[0]):
        search.suspect(probed.bases[0], symptom)
    for sample in space.samples:
        if outside := outside_sizes(space, settings.min_dim, sample):
            draft.note(f"A sample was run only at other sizes, since {outside}.")
    if unknown := [name for name, role in space.roles.items() if role.kind == "unknown" and not role.samples]:
        draft.note(notes.few_values(unknown))
    first = next((port for port in variant.inputs if port.shape), None)
    is_stuck = first and first.shape and first.shape[0] == 1 and first.shape[1:] and not space.batch
    if variant.inputs and (is_stuck or not space.labels):
        draft.note(notes.fixed_axes(first.name if first else None, bool(space.labels)))
    return search


def _nothing_passed(search: Search, refused: tuple[Recipe, ...], draft: Draft, is_late: bool) -> None:
    for recipe in search.space.sample_recipes:
        for symptom in search.examine(recipe, ()).symptoms:
            search.suspect(recipe, symptom)
    if search.log.failures:
        draft.note("Your sample fails, and no other input passed.")
        return
    analysis = search.proof.analysis
    is_hopeless = analysis.is_proved and search.proof.is_of_target and analysis.formula == FALSE
    last = search.variant.working.describe(analysis.guards[-1].node) if is_hopeless and analysis.guards else None
    draft.error = f"{draft.model}: {notes.nothing_passed(last, is_late)}"
    for commonest in refused[:1]:
        for symptom in search.examine(commonest, ()).symptoms:
            search.log.suspect(commonest, symptom, NothingPassed())


def _report(variant: Variant, search: Search | None, settings: Settings, draft: Draft, seconds: float) -> ModelReport:
    report = ModelReport(
        model=draft.model,
        status="untested",
        seconds=round(seconds, 3),
        findings=with_known(draft.findings.values(), settings.known),
        inputs={port.name: str(port) for port in variant.inputs},
        nodes=surgery.node_count(variant.model),
        target=draft.targets,
        seed=settings.seed,
        notes=tuple(draft.notes),
        error=draft.error,
        interrupted=variant.runner.stop.is_set(),
        strict=settings.strict,
        coverage=draft.coverage,
    )
    if search and (log := search.log).bases:
        failing = [pattern for name, pattern in draft.patterns.items() if draft.findings[name].severity == "failure"]
        sized = [p.rule for p in failing if p.rule and not (p.needs_empty_input or p.follows_values)]
        observed = [limit for rule in sized for limit in rule.limits if limit not in search.proof.limits]
        envelope = Envelope(search, observed, draft.of_values)
        formula = envelope_report(search.proof, variant.working, _raising(draft))
        report = dataclasses.replace(
            report,
            cases=log.cases,
            passed=log.passed,
            skipped=log.skipped.total(),
            skipped_cases=tuple(itertools.islice(_skipped(log), _MOST_SKIPPED_CASES)),
            dims=envelope.dims(),
            notes=(*report.notes, *(_table_notes(failing) if log.passed and log.space.dims else ())),
            grid=envelope.grid(),
            envelope=dataclasses.replace(formula, confirmed=min(formula.confirmed, log.cases)),
            skipped_checks=search.unchecked(),
        )
    if draft.error or not (report.findings or report.passed):
        return dataclasses.replace(report, error=draft.error or _why_nothing_passed(report))
    if report.failures or (settings.strict and report.warnings):
        return dataclasses.replace(report, status="failed")
    if not (search and search.log.bases):
        return dataclasses.replace(report, error=f"{report.model}: {notes.NOTHING_RAN}")
    if all(kind in report.skipped_checks for kind in KINDS if settings.wants(kind)) and not report.interrupted:
        return dataclasses.replace(report, error=f"{report.model}: {notes.no_check(report.skipped_checks)}")
    if any(warning.id in draft.never_finite for warning in report.warnings):
        return dataclasses.replace(report, error=f"{report.model}: {notes.NEVER_FINITE}")
    if draft.gap and not report.interrupted:
        return dataclasses.replace(report, error=f"{report.model}: {notes.gap(draft.gap)}")
    return dataclasses.replace(report, status="passed")


def _table_notes(failing: list[Pattern]) -> Iterator[str]:
    """The table has a row for each dim, so it cannot show a failure that needs values, or several dims together."""
    if any(pattern.follows_values for pattern in failing):
        yield notes.PASSED_ON_SOME_VALUES
    if any(len(limit.demand.variables) > 1 for pattern in failing if pattern.rule for limit in pattern.rule.limits):
        yield notes.PASSED_BESIDE_SOME_SIZES


def _skipped(log: RunLog) -> Iterator[SkippedCase]:
    ran = {tuple(recipe.sizes.items()): recipe for recipe, result in reversed(log.results.items()) if result.ran}
    for recipe, result in log.results.items():
        if result.limit and not result.ran:
            twin = ran.get(tuple(recipe.sizes.items()), recipe)
            yield SkippedCase(recipe.sizes, result.limit, tuple(recipe.patterns_unlike(twin)))


def _raising(draft: Draft) -> list[Pattern]:
    return [pattern for name, pattern in draft.patterns.items() if draft.findings[name].kind in RAISED_KINDS]


def _why_nothing_passed(report: ModelReport) -> str:
    if report.interrupted:
        return f"{report.model}: it was stopped before any case passed."
    return (
        f"{report.model}: no case passed within the limits. Raise --time, --timeout or --memory, or add --sample FILE."
    )


def _why_untested(path: Path, error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-_FRAMES_SHOWN:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{path}: this is a bug in shapefuzz, and no verdict on the model. Please report it: {error!r} at {places}."
