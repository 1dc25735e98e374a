"""The test of one model, from loading it to its report. Each command brings its own search."""

import contextlib
import dataclasses
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.samples import read_samples
from shapefuzz.checks.symptom import Identity
from shapefuzz.commands.investigation import explain, model_cases, preserve
from shapefuzz.commands.ordering import ordered
from shapefuzz.commands.ranges import outside_sizes
from shapefuzz.commands.targeting import load_on_targets, target_notes, targets_title
from shapefuzz.core.events import Finished, Found, Listener, Progress
from shapefuzz.core.results import Finding, ModelReport
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant, open_variant
from shapefuzz.search.budget import Budget
from shapefuzz.search.envelope import Envelope
from shapefuzz.search.explorer import Explorer, Suspect
from shapefuzz.search.phases import DEFAULT_SECONDS
from shapefuzz.search.probe import declared_space, probe
from shapefuzz.store.record import Case, case_folders, read_case

_PROGRESS_SECONDS = 0.1
_LEAST_PROBE_SECONDS = 10
_FRAMES_SHOWN = 6
_NOTHING_PASSED = "no generated input passed"


def overrides_of(variant: Variant) -> Overrides:
    settings = variant.lab.settings
    # Stated, so that no weight is taken to fix them: whatever does is the answer that --relax asks for.
    relaxed = dict.fromkeys(variant.lab.working.relaxed, f"{max(1, settings.min_dim)}..")
    return Overrides(
        {**relaxed, **settings.dims},
        settings.values,
        settings.min_dim,
        read_samples(list(settings.samples), variant.inputs),
    )


class Trial:
    def __init__(self, variant: Variant, listener: Listener) -> None:
        self.variant = variant
        self.settings = variant.lab.settings
        self.listener = listener
        self.name = str(variant.lab.working.path)
        self.notes: list[str] = []
        self.findings: dict[str, Finding] = {}
        self.explorer: Explorer | None = None
        self.coverage: Mapping[str, Any] | None = None
        # Cases and time count from when the model is loaded.
        self.budget = Budget(variant.lab)
        self.overrides = overrides_of(variant)
        self._refused: tuple[Recipe, ...] = ()
        self._target = ""
        self._seconds: float | None = None
        self._error: str | None = None
        self._activity = "loading"
        self._said_at = 0.0
        self._settled: set[tuple[Identity, bool]] = set()

    def announce(self, activity: str) -> None:
        self._activity, self._said_at = activity, 0
        self.show_progress()

    def show_progress(self) -> None:
        if (now := time.monotonic()) - self._said_at > _PROGRESS_SECONDS:
            self._said_at = now
            found = len(self.explorer.suspects) if self.explorer else 0
            self.listener(Progress(self.name, self._activity, self.budget.cases, found, self.budget.elapsed))

    def saved_cases(self) -> list[Case]:
        cases = []
        for folder in case_folders([model_cases(self.variant.lab)]):
            try:
                cases.append(read_case(folder))
            except InputError as error:
                self.notes.append(str(error))
        return cases

    def first_recipes(self) -> list[Recipe]:
        """Those of saved cases that still lie inside what is tested, and those that failed in the probe."""
        assert self.explorer
        space = self.explorer.space
        pairs = [
            (case.recipe, space.recipe(case.recipe.sizes, case.recipe.patterns, case.recipe.seed))
            for case in self.saved_cases()
        ]
        kept = [now for was, now in pairs if all(was.sizes.get(name, size) == size for name, size in now.sizes.items())]
        return [*kept, *self._refused]

    def prepare(self) -> Explorer | None:
        """Load the model and find an input that runs. Without one, there is nothing to search."""
        variant = self.variant
        self._target = targets_title(variant)
        self.announce("loading")
        if not load_on_targets(variant).ok:
            self._report_load_failure()
            return None
        self.notes += target_notes(variant)
        self.budget = Budget(variant.lab, max(_LEAST_PROBE_SECONDS, min(self.settings.time or DEFAULT_SECONDS, 300)))
        self.announce("probing")
        probed = probe(variant, self.overrides, self.budget, self.show_progress)
        self._refused = probed.refused
        variant.batch_axes = probed.space.batch_axes
        self.explorer = Explorer(variant, probed.space, probed.bases, self.budget)
        self.explorer.on_case = self.show_progress
        if not probed.bases:
            self._report_nothing_passed(self.explorer, probed.commonest)
            return None
        if "interface" in self.explorer.examiner.kinds:
            for symptom in self.explorer.examine(probed.bases[0], ["interface"], exact=True).symptoms:
                self.explorer.suspect(probed.bases[0], symptom)
        for sample in probed.space.samples:
            if outside := outside_sizes(probed.space, self.settings.min_dim, sample):
                self.notes.append(f"A sample was run only at other sizes, since {outside}.")
        if self.settings.max_cases:
            self.budget.cases, self.budget.most_cases = 0, self.settings.max_cases
        if not probed.space.labels and variant.inputs:
            first = next((port.name for port in variant.inputs if port.shape), None)
            advice = f" To learn what would stop a dynamic batch, add --relax {first}:0." if first else ""
            self.notes.append(f"All shapes are fixed, so only values were varied.{advice}")
        return self.explorer

    def _report_load_failure(self) -> None:
        space = declared_space(self.variant, self.overrides)
        self.explorer = Explorer(self.variant, space, [], self.budget)
        recipe = space.recipe({name: 32 if dim.kind == "side" else 2 for name, dim in space.dims.items()})
        outcome = self.variant.run(feed := space.feed(recipe))
        symptom = self.explorer.examiner.raised(feed, outcome, None, 0)
        self.investigate(Suspect(recipe, symptom, None, 0))

    def _report_nothing_passed(self, explorer: Explorer, commonest: Recipe | None) -> None:
        self.budget.seconds = float("inf")
        samples = [explorer.space.sample_recipe(index) for index in range(len(explorer.space.samples))]
        for recipe in samples:
            for symptom in explorer.examine(recipe, ()).symptoms:
                explorer.suspect(recipe, symptom)
        if explorer.has_failures:
            self.notes.append("Your sample fails, and no other input passed.")
            return
        self._error = (
            f"{self.name}: {_NOTHING_PASSED}, so the model is untested. "
            "Give a real input with --sample FILE, or state sizes with --dim and values with --values."
        )
        for symptom in explorer.examine(commonest, ()).symptoms if commonest else ():
            assert commonest
            self.investigate(Suspect(commonest, symptom, f"{_NOTHING_PASSED}, and this is the commonest error", 0))

    def end_search(self) -> None:
        if self._seconds is None:
            self._seconds = self.budget.elapsed

    def settle(self) -> list[Finding]:
        """Investigate every suspect that has no finding yet, and return the new findings."""
        suspects = sorted(self.explorer.suspects, key=lambda suspect: bool(suspect.caveat)) if self.explorer else []
        fresh = [suspect for suspect in suspects if (suspect.symptom.identity, not suspect.caveat) not in self._settled]
        return list(filter(None, map(self.investigate, fresh)))

    def investigate(self, suspect: Suspect) -> Finding | None:
        assert self.explorer
        self._settled.add((suspect.symptom.identity, not suspect.caveat))
        where = suspect.symptom.node and f" at {self.variant.lab.working.describe(suspect.symptom.node)}"
        self.announce(f"reducing the {suspect.symptom.kind.replace('_', ' ')}{where or ''}")
        explained = explain(self.explorer, suspect)
        finding = explained.finding
        if finding.id in self.findings:
            return None
        try:
            finding = preserve(explained, self._target)
        except OSError as error:
            note = f"Cases cannot be saved in {self.settings.crashes}: {error.strerror}. Use --crashes DIR."
            self.notes += [note] * (note not in self.notes)
        self.findings[finding.id] = finding
        self.listener(Found(self.name, finding))
        return finding

    def give_up(self, error: str) -> None:
        self._error = error

    def report(self) -> ModelReport:
        self.end_search()
        explorer, settings = self.explorer, self.settings
        places = {(f.kind, f.node, f.branch) for f in self.findings.values() if f.severity == "failure"}
        findings = [
            f for f in self.findings.values() if f.severity == "failure" or (f.kind, f.node, f.branch) not in places
        ]
        envelope = Envelope(explorer) if explorer and explorer.bases else None
        report = ModelReport(
            model=self.name,
            status="untested",
            cases=self.budget.cases,
            passed=explorer.passed if explorer else 0,
            skipped=explorer.skipped if explorer else 0,
            seconds=round(self._seconds or 0, 3),
            findings=ordered(findings),
            dims=envelope.dims() if envelope else {},
            grid=envelope.grid() if envelope else None,
            inputs={port.name: str(port) for port in self.variant.inputs},
            nodes=surgery.node_count(self.variant.model),
            target=self._target,
            seed=settings.seed,
            notes=tuple(self.notes),
            skipped_checks=explorer.examiner.skipped if explorer and explorer.bases else {},
            error=self._error,
            interrupted=self.variant.runner.stop.is_set(),
            strict=settings.strict,
            coverage=self.coverage,
        )
        if self._error or not (findings or report.passed):
            return dataclasses.replace(report, error=self._error or self._why_nothing_passed(report))
        return dataclasses.replace(
            report, status="failed" if report.failures or (settings.strict and report.warnings) else "passed"
        )

    def _why_nothing_passed(self, report: ModelReport) -> str:
        if report.interrupted:
            return f"{self.name}: it was stopped before any case passed."
        return (
            f"{self.name}: no case passed within the limits. Raise --time, --timeout or --memory, or add --sample FILE."
        )


Search = Callable[[Trial, Explorer], None]


def run_trial(path: Path, settings: Settings, search: Search, listener: Listener, stop: threading.Event) -> ModelReport:
    """Whatever goes wrong becomes an untested report that keeps its findings, so that other models still run."""
    try:
        with open_variant(path, settings, stop) as variant:
            trial = Trial(variant, listener)
            try:
                with contextlib.suppress(Interrupted, OutOfTime):
                    if explorer := trial.prepare():
                        search(trial, explorer)
                trial.end_search()
                trial.settle()
            except Exception as error:
                if not trial.findings or isinstance(error, OSError):
                    raise
                trial.give_up(_why_untested(path, error))
            report = trial.report()
    except OSError:  # such as a full disk, which is no better for the next model
        raise
    except Exception as error:
        report = ModelReport(str(path), "untested", error=_why_untested(path, error), seed=settings.seed)
    listener(Finished(report))
    return report


def _why_untested(path: Path, error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-_FRAMES_SHOWN:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{path}: this is a bug in shapefuzz, and no verdict on the model. Please report it: {error!r} at {places}."
