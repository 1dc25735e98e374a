"""`shapefuzz replay`: saved cases against the model as it is today, or against their own."""

import contextlib
import dataclasses
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.overrides import Overrides
from hypothesis_onnx.samples import read_samples
from hypothesis_onnx.space import Feed, measure
from shapefuzz.cases import naming
from shapefuzz.cases.record import Case, read_case
from shapefuzz.checks.empty_output import has_empty_input
from shapefuzz.checks.examiner import Examiner
from shapefuzz.checks.symptom import Symptom
from shapefuzz.engine.investigation import identify
from shapefuzz.graphs.subject import Subject, open_subject
from shapefuzz.results import Replayed, Severity
from shapefuzz.runtime import messages
from shapefuzz.search.probe import read_space
from shapefuzz.settings import Settings

# The settings that apply to a model: the flags, over whatever is configured for it.
SettingsFor = Callable[[Path], Settings]


def replay_cases(
    folders: list[Path], model: Path | None, reduced: bool, settings_for: SettingsFor, stop: threading.Event
) -> Iterator[Replayed]:
    """A case that cannot be used is named, and the others still run."""
    plans = []
    for folder in folders:
        try:
            case = read_case(folder)
            today = model or Path(naming.relative(Path(os.path.normpath(case.model))))
            plans.append((case, folder / "model.onnx" if reduced else today, _settings(case, settings_for(today))))
        except InputError as error:
            yield Replayed(naming.relative(folder), "unusable", str(error))
    for (path, settings), group in itertools.groupby(plans, key=lambda plan: plan[1:]):
        with contextlib.ExitStack() as stack:
            subject = None
            for case, _, _ in group:
                blank = Replayed(naming.relative(case.folder), "unusable", "", case.id, case.headline, str(path))
                try:
                    if not (reduced or model or path.exists()):
                        raise InputError(f"its model {path} is gone. Name the model with --model, or use --reduced.")
                    subject = subject or stack.enter_context(open_subject(path, settings, stop))
                    yield _replay(case, subject, reduced, blank)
                except InputError as error:
                    yield dataclasses.replace(blank, detail=str(error))


def _settings(case: Case, given: Settings) -> Settings:
    """What the case recorded fills in for whatever the user left open."""
    default = Settings()
    unchosen = dataclasses.replace(given.target, python=None) == default.target
    return dataclasses.replace(
        given,
        target=dataclasses.replace(case.target, python=given.target.python) if unchosen else given.target,
        compare=given.compare or case.compare,
        custom_ops=given.custom_ops or case.custom_ops,
        atol=case.atol if given.atol is None else given.atol,
        rtol=case.rtol if given.rtol is None else given.rtol,
    )


def _replay(case: Case, subject: Subject, reduced: bool, blank: Replayed) -> Replayed:
    settings = subject.lab.settings
    if not (loaded := subject.runner.load(subject.program())).ok and (way := messages.way_to_load(loaded.message)):
        raise InputError(f"{blank.model} cannot be loaded here: {messages.essence(loaded.message).rstrip('.')}. {way}")
    feed = _saved_feed(case.folder / ("test_data_set_0" if reduced else "original"), subject)
    if not reduced and loaded.ok:
        if misfit := _misfit(subject, feed):
            return dataclasses.replace(
                blank, outcome="fixed", detail=f"the model no longer claims to take it: {misfit}"
            )
        if outside := _outside_ranges(subject, feed):
            return dataclasses.replace(blank, outcome="skipped", detail=outside)
    axes = case.reduced_batch_axes if reduced else case.batch_axes
    subject.batch_axes = {name: axis for name, axis in axes.items() if 0 <= axis < np.ndim(feed.get(name, ()))}
    kinds = {case.kind, *(() if reduced or case.severity != "failure" or has_empty_input(feed) else settings.checks)}
    symptoms = Examiner(subject, kinds).symptoms(feed)
    same = next((symptom for symptom in symptoms if _is_same(case, subject, symptom)), None)
    symptom = same or next((symptom for symptom in symptoms if not symptom.caveat), None)
    if symptom is None:
        return dataclasses.replace(blank, outcome="fixed")
    is_failure = symptom.kind == "crash" or (case.severity == "failure" and not symptom.caveat)
    if case.severity == "failure" and case.kind in ("crash", "hang") and not same and has_empty_input(feed):
        is_failure = symptom.kind in ("crash", "hang")  # a clean error is all that an empty input can ask for
    severity: Severity = "failure" if is_failure else "warning"
    known = (case.id if same else identify(subject.lab, symptom, severity)) in settings.known
    place = f" at {subject.lab.working.describe(symptom.node)}" if symptom.node else ""
    return dataclasses.replace(
        blank,
        outcome="reproduced" if same else "changed",
        detail=f"{symptom.kind}{place}: {symptom.message}",
        severity=severity,
        known=known,
        fails=not known and (is_failure or settings.strict),
    )


def _saved_feed(folder: Path, subject: Subject) -> Feed:
    """Read without regard to the declared sizes, which a new export may have changed."""
    ports = tuple(dataclasses.replace(port, shape=None) for port in subject.inputs)
    feed = read_samples([folder], ports)[0] if ports else {}
    if missing := [port.name for port in ports if port.name not in feed and not port.optional]:
        raise InputError(
            f"the model now needs the input {missing[0]!r}, which this case lacks. Delete the case and run again."
        )
    return feed


def _misfit(subject: Subject, feed: Feed) -> str | None:
    for port in subject.inputs:
        value = feed.get(port.name)
        if port.shape and isinstance(value, np.ndarray):
            sizes = zip(port.shape, value.shape, strict=False)
            if value.ndim != len(port.shape) or any(isinstance(fixed, int) and fixed != size for fixed, size in sizes):
                return f"{port.name!r} is {port}, and the case has {list(value.shape)}"
    return None


def _outside_ranges(subject: Subject, feed: Feed) -> str | None:
    settings = subject.lab.settings
    if not (settings.dims or settings.values or settings.min_dim):
        return None
    space = read_space(subject, Overrides(settings.dims, settings.values, settings.min_dim))
    sizes = measure(space.labels, feed)
    recipe = space.recipe(sizes).resized({name: sizes[name] for name in space.dims if name in sizes})
    expected = space.all_sizes(recipe)
    for label, size in sizes.items():
        allowed = space.dims[label].sizes if label in space.dims else space.limits.get(label)
        if (
            allowed
            and size not in allowed
            and (label not in space.dims or space.dims[label].stated or size < settings.min_dim)
        ):
            return f"{label} {size} is outside {allowed}"
        if label in space.ties and space.ties[label].stated and size != expected[label]:
            return f"{label} is {size} where the ranges make it {expected[label]}"
    for name in settings.values:
        role, values = space.roles[name], np.asarray(feed.get(name, ()))
        inside = (
            np.isin(values, np.array(role.landmarks, values.dtype))
            if role.kind == "choice"
            else (role.low <= values) & (values <= role.high)
        )
        if feed.get(name) is not None and not inside.all():
            return f"{name!r} holds values outside {settings.values[name]}"
    return None


def _is_same(case: Case, subject: Subject, symptom: Symptom) -> bool:
    node = symptom.node and subject.lab.working.user_name(symptom.node)
    return symptom.kind == case.kind and (node == case.node or case.node is None)
