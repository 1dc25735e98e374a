"""`shapefuzz replay`: saved cases against the model as it is today, or against their own."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.inference import infer_space, read_graph
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.space import EMPTY, Feed, Oddity, has_empty_input, measure, shapes_of
from shapefuzz.checks import KINDS, REFERENCE_KINDS
from shapefuzz.checks.check import StatedTolerance
from shapefuzz.checks.examiner import Examiner, symptoms_of
from shapefuzz.commands.findings import identify
from shapefuzz.commands.opening import with_usable_targets
from shapefuzz.commands.ranges import is_empty_by_choice, outside_ranges
from shapefuzz.commands.targeting import load_on_targets
from shapefuzz.core.faults import caveat_of, severity_of
from shapefuzz.core.results import Replayed
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import NotChecked, Symptom
from shapefuzz.model.variant import Variant, open_variant
from shapefuzz.reports.statements import say
from shapefuzz.store import naming
from shapefuzz.store.feeds import read_feed
from shapefuzz.store.record import Case, read_case

# The settings for a model, given all the models that are replayed and what holds where the user says nothing.
SettingsFor = Callable[[Path, Sequence[Path], Settings], Settings]


def replay_cases(
    folders: list[Path], model: Path | None, reduced: bool, settings_for: SettingsFor, stop: threading.Event
) -> Iterator[Replayed]:
    """A case that cannot be used is named, and the others still run."""
    cases = []
    for folder in folders:
        try:
            cases.append(read_case(folder))
        except InputError as error:
            yield Replayed(naming.relative(folder), "unusable", str(error))
    company = list(dict.fromkeys(map(_own_model, cases)))
    plans = []
    for case in cases:
        settings = settings_for(_own_model(case), company, _recorded(case))
        if reduced:
            plans.append((case, case.reduced_model, _for_reduced(case, settings)))
        else:
            plans.append((case, model or _own_model(case), settings))
    for (path, settings, _), group in itertools.groupby(plans, lambda plan: (plan[1], plan[2], set(plan[0].shapes))):
        with contextlib.ExitStack() as stack:
            variant = None
            for case, _, _ in group:
                blank = Replayed(naming.relative(case.folder), "unusable", "", case.id, case.headline, str(path))
                try:
                    if not (reduced or model or path.exists()):
                        raise InputError(
                            f"its model {path} is gone. Name the model with --model, use --reduced, or delete the case."
                        )
                    if case.custom_ops and not settings.custom_ops:  # a case from someone else must not run code
                        names = " ".join(f"--custom-ops {naming.relative(library)}" for library in case.custom_ops)
                        raise InputError(f"it was found with a library of custom ops. If you trust it, add {names}.")
                    # The saved input tells which of the model's default weights were fed.
                    inputs = _inputs_of(case, reduced)
                    usable = dataclasses.replace(with_usable_targets(settings), samples=(inputs,) if inputs else ())
                    variant = variant or stack.enter_context(open_variant(path, usable, stop))
                    yield _replay(case, variant, usable, reduced, blank)
                except InputError as error:
                    yield dataclasses.replace(blank, detail=str(error))


def _own_model(case: Case) -> Path:
    return Path(naming.relative(case.model))


def _inputs_of(case: Case, reduced: bool) -> Path | None:
    return case.folder / "test_data_set_0" if reduced else case.folder / "original" if case.has_original else None


def _recorded(case: Case) -> Settings:
    """A tight limit matters only to the fault that it brought out."""
    return Settings(
        target=case.target,
        compare=case.compare,
        relax=case.relax,
        atol=case.atol,
        rtol=case.rtol,
        timeout=case.timeout if case.kind == "hang" else Settings.timeout,
        memory=case.memory if case.kind == "out_of_memory" else Settings.memory,
    )


def _for_reduced(case: Case, settings: Settings) -> Settings:
    """The reduced model is relaxed already, and a converted file is compared as it was saved."""
    compare = settings.compare if case.kind in REFERENCE_KINDS else None
    return dataclasses.replace(settings, relax=(), compare=compare and compare.as_saved_in(case.folder))


def _shares_a_known_cause(case: Case, known: Iterable[str]) -> bool:
    for name in known:
        with contextlib.suppress(InputError, ValueError):  # an id may be anything, and need not have a case
            if name in case.causes or not set(read_case(case.folder.with_name(name)).causes).isdisjoint(case.causes):
                return True
    return False


def _replay(case: Case, variant: Variant, settings: Settings, reduced: bool, blank: Replayed) -> Replayed:
    if not settings.wants(case.kind):
        return dataclasses.replace(blank, outcome="skipped", detail=f"{case.kind} is not among the checks")
    loaded = load_on_targets(variant)
    if case.kind == "load_error" and loaded.ok:  # its input was only a guess, and never ran
        return dataclasses.replace(blank, outcome="fixed")
    inputs = _inputs_of(case, reduced)
    feed = _saved_feed(inputs, variant) if inputs else _remade_feed(case, variant, settings)
    ordinary = case.severity == "failure"
    if not reduced and loaded.ok:
        if misfit := _misfit(variant, feed):
            return dataclasses.replace(
                blank, outcome="fixed", detail=f"the model no longer claims to take it: {misfit}"
            )
        ranks = {name: len(shape) for name, shape in shapes_of(feed).items()}
        stated = Overrides(settings.dims, settings.values, settings.min_dim, ranks=ranks, where=settings.where)
        space, analysis = read_graph(variant.graph, stated, str(variant.working.path))
        if outside := outside_ranges(space, settings, feed):
            return dataclasses.replace(blank, outcome="skipped", detail=outside)
        if space.empty_dims(space.recipe(measure(space.labels, feed))) and not case.recipe.uses_sample:
            ordinary = is_empty_by_choice(space, case.recipe, feed)  # today's ranges decide, as they do in `run`
        variant = variant.with_space(space, analysis)
    axes = case.reduced_batch_axes if reduced else case.batch_axes
    tensors = {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}
    variant = variant.with_batch_axes(
        {name: axis for name, axis in axes.items() if 0 <= axis < np.ndim(tensors.get(name, 0))}
    )
    variant.readings = dict(case.readings) if reduced else {}
    # The search compares results only on ordinary inputs, so other checks would be false alarms elsewhere.
    kinds = {
        case.kind,
        *(filter(settings.wants, KINDS) if ordinary and not reduced and not has_empty_input(feed) else ()),
    }
    # An input that no longer runs at all is not fixed, whatever the checks.
    verdicts = Examiner(variant, kinds, StatedTolerance(settings.atol, settings.rtol)).verdicts(feed)
    symptoms = symptoms_of(verdicts)
    same = next((symptom for symptom in symptoms if _is_same(case, variant, symptom, reduced)), None)
    left = [symptom for symptom in symptoms if not symptom.caveat or symptom.kind == case.kind]
    symptom = same or min(left, key=lambda symptom: bool(symptom.caveat), default=None)
    if symptom is None and isinstance(verdict := verdicts.get(case.kind), NotChecked):
        return dataclasses.replace(blank, detail=f"{case.kind} was not checked: {verdict.reason}")
    if symptom is None:
        return dataclasses.replace(blank, outcome="fixed")
    if reduced and has_empty_input(feed) and case.kind in ("crash", "hang") and not same:
        ordinary = False  # a clean error is all that an empty input can ask for
    oddity = None if ordinary else EMPTY if has_empty_input(feed) else Oddity("values")
    severity = severity_of(caveat_of(symptom, oddity))
    if same and severity == case.severity:
        known = case.id in settings.known or _shares_a_known_cause(case, settings.known)
    else:
        known = identify(variant.working, symptom, severity) in settings.known
    place = f" at {variant.working.describe(symptom.node)}" if symptom.node else ""
    return dataclasses.replace(
        blank,
        outcome="reproduced" if same else "changed",
        detail=f"{symptom.kind}{place}: {say(symptom)}",
        severity=severity,
        known=known,
        fails=not known and (severity == "failure" or settings.strict),
    )


def _saved_feed(folder: Path, variant: Variant) -> Feed:
    feed = read_feed(folder, variant.inputs)
    if missing := [port.name for port in variant.inputs if port.name not in feed and not port.optional]:
        raise InputError(
            f"the model now needs the input {missing[0]!r}, which this case lacks. Delete the case and run again."
        )
    return feed


def _remade_feed(case: Case, variant: Variant, settings: Settings) -> Feed:
    space = infer_space(variant.graph, Overrides(values=settings.values), str(variant.working.path))
    feed = space.feed(space.recipe(case.recipe.sizes, case.recipe.patterns, case.recipe.seed))
    if {name: list(shape) for name, shape in shapes_of(feed).items()} != case.shapes:
        raise InputError("its input was too large to keep, and cannot be made again. Delete the case and run again.")
    return feed


def _misfit(variant: Variant, feed: Feed) -> str | None:
    for port in variant.inputs:
        value = feed.get(port.name)
        if port.shape and isinstance(value, np.ndarray) and not port.takes(value.shape):
            return f"{port.name!r} is {port}, and the case has {list(value.shape)}"
    return None


def _is_same(case: Case, variant: Variant, symptom: Symptom, reduced: bool) -> bool:
    """Reduction may have lifted the node out of its branch."""
    working = variant.working
    if symptom.kind != case.kind or case.node is None or symptom.node is None:
        return symptom.kind == case.kind
    return working.user_name(symptom.node) == case.node and (reduced or working.branch_of(symptom.node) == case.branch)
