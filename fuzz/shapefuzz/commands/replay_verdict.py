"""What a saved case shows today. The checks and the rule for severity are those of `run`."""

import contextlib
import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.inference import infer_space
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.space import EMPTY, Feed, UnusualInput, has_empty_input, measure, shapes_of
from shapefuzz.checks import KINDS
from shapefuzz.checks.runner import CheckRunner
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.commands.findings import identify
from shapefuzz.commands.opening import Subject
from shapefuzz.commands.ranges import outside_ranges, overridden_at
from shapefuzz.commands.targeting import load_on_targets
from shapefuzz.compare.run import Criteria
from shapefuzz.core.results import Replayed
from shapefuzz.core.settings import Settings
from shapefuzz.core.severity import Severity, counts, excuses_undeclared_size, severity_of, warning_for
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import NotChecked, SkipReason, symptoms_of
from shapefuzz.model.variant import Variant
from shapefuzz.reports import replays
from shapefuzz.search.probe import read_proof
from shapefuzz.search.proof import Proof
from shapefuzz.store.feeds import read_feed
from shapefuzz.store.record import Case, read_case


class _Replay(NamedTuple):
    variant: Variant
    feed: Feed
    # The input is in ordinary use, so that a fault on it is a failure.
    is_ordinary: bool
    # Its sizes lie outside a range that the exporter declared.
    is_undeclared: bool = False


def judge_case(case: Case, subject: Subject, settings: Settings, reduced: bool, blank: Replayed) -> Replayed:
    """Run a saved case on the subject, and return whether it is reproduced, changed, fixed or skipped.

    `blank` names the case, and gets its outcome filled in. With `reduced`, the subject is the case's own model, to
    which today's ranges do not apply. Raises InputError if the case cannot be used.
    """
    if not settings.wants(case.kind):
        return dataclasses.replace(blank, outcome="skipped", detail=replays.not_among_checks(case.kind))
    variant = subject.variant
    is_loaded = load_on_targets(variant, subject.reference).ok
    if case.kind == "load_error" and is_loaded:  # its input was only a guess, and never ran
        return dataclasses.replace(blank, outcome="fixed")
    folder = case.inputs_folder(reduced)
    feed = _saved_feed(folder, variant) if folder else _remade_feed(case, variant, settings)
    is_ordinary = case.severity == "failure"
    if reduced or not is_loaded:
        replay = _Replay(variant.with_semantics(case.semantics), feed, is_ordinary)
        return _evaluate(case, replay, Criteria.of(settings, subject.reference), settings, reduced, blank)

    for port in variant.inputs:
        value = feed.get(port.name)
        if port.shape and isinstance(value, np.ndarray) and not port.takes(value.shape):
            return dataclasses.replace(blank, outcome="fixed", detail=replays.no_longer_taken(port, value.shape))
    proof = _proof_for(feed, variant, settings)
    if outside := outside_ranges(proof.space, settings, feed):
        return dataclasses.replace(blank, outcome="skipped", detail=outside)
    # Today's ranges decide which sizes are ordinary, as they do in `run`.
    space, is_undeclared = proof.space, False
    if not case.recipe.uses_sample:
        today = space.recipe({**case.recipe.sizes, **measure(space.labels, feed)}, case.recipe.patterns)
        is_undeclared = bool(space.outside_declared(today))
        if space.empty_dims(today) or overridden_at(space, today):
            is_ordinary = space.unusual_input(today) is None
    semantics = dataclasses.replace(proof.semantics(None), usual_shapes=case.semantics.usual_shapes)
    replay = _Replay(variant.with_semantics(semantics), feed, is_ordinary, is_undeclared)
    return _evaluate(case, replay, Criteria.of(settings, subject.reference), settings, reduced, blank)


def _proof_for(feed: Feed, variant: Variant, settings: Settings) -> Proof:
    """Analyse today's model under today's ranges. An input that declares no rank gets that of the saved feed."""
    ranks = {name: len(shape) for name, shape in shapes_of(feed).items()}
    overrides = overrides_of(variant, dataclasses.replace(settings, samples=()))
    return read_proof(variant, dataclasses.replace(overrides, ranks=ranks))


def _severity(symptom: Symptom, replay: _Replay) -> Severity:
    """Return whether a symptom is a failure or a warning on the replayed input, by the rule that `run` follows."""
    unusual = None
    if not replay.is_ordinary:
        unusual = EMPTY if has_empty_input(replay.feed) else UnusualInput("values")
    if replay.is_undeclared and excuses_undeclared_size(symptom, unusual):
        return "warning"
    return severity_of(warning_for(symptom, unusual))


def _evaluate(
    case: Case, replay: _Replay, criteria: Criteria, settings: Settings, reduced: bool, blank: Replayed
) -> Replayed:
    """Run the checks on a case's input, and return `blank` with what shows now, its severity, and whether it fails.

    If nothing shows because the case's own check could not be made, the outcome stays "unusable".
    """
    variant, feed = replay.variant, replay.feed
    kinds = {case.kind}
    # The search compares results only on ordinary inputs, so other checks would be false alarms elsewhere.
    if replay.is_ordinary and not reduced and not has_empty_input(feed) and not case.is_left_padded:
        kinds.update(filter(settings.wants, KINDS))
    verdicts = CheckRunner(variant, kinds, criteria).verdicts(feed)
    symptoms = symptoms_of(verdicts)
    same = next((symptom for symptom in symptoms if _is_same(case, variant, symptom, reduced)), None)
    # An input that no longer runs at all is not fixed, whatever the checks. A new warning of another kind is no news.
    others = [symptom for symptom in symptoms if not symptom.warning or symptom.kind == case.kind]
    symptom = same or min(others, key=lambda other: bool(other.warning), default=None)
    if symptom is None:
        verdict = verdicts.get(case.kind)
        # A graph that no longer has a node which stops short of the end has lost that very fault.
        if isinstance(verdict, NotChecked) and verdict.reason is not SkipReason.NO_CUTOFF:
            return dataclasses.replace(blank, detail=replays.not_checked(case.kind, verdict))
        return dataclasses.replace(blank, outcome="fixed")

    # An empty input that used to crash or hang can ask for no more than a clean error.
    if reduced and has_empty_input(feed) and case.kind in ("crash", "hang") and not same:
        replay = replay._replace(is_ordinary=False)
    severity = _severity(symptom, replay)
    is_known = _is_known(case, variant, symptom, severity, bool(same), settings)
    return dataclasses.replace(
        blank,
        outcome="reproduced" if same else "changed",
        detail=replays.shows_now(symptom, variant.working.describe),
        severity=severity,
        known=is_known,
        fails=not is_known and counts(severity, settings.strict),
    )


def _is_known(
    case: Case, variant: Variant, symptom: Symptom, severity: Severity, is_same: bool, settings: Settings
) -> bool:
    """Whether the config lists what shows now. An unchanged case also counts if an id with its cause is listed."""
    if not is_same or severity != case.severity:
        return identify(variant.working, symptom.kind, symptom.node, severity) in settings.known
    return any(name == case.id or _shares_a_cause(case, name) for name in settings.known)


def _shares_a_cause(case: Case, other_id: str) -> bool:
    """Whether a case has the cause of this other finding, by its own record or by that of the other's case."""
    if other_id in case.causes:
        return True
    with contextlib.suppress(InputError, ValueError):  # a listed id may be anything, and need not have a case
        return not set(read_case(case.folder.with_name(other_id)).causes).isdisjoint(case.causes)
    return False


def _is_same(case: Case, variant: Variant, symptom: Symptom, reduced: bool) -> bool:
    """Whether a symptom is the case's fault: of its kind, and at its node where both name one.

    Reduction may have lifted the node out of its branch, so a reduced model's branch is not compared.
    """
    working = variant.working
    if symptom.kind != case.kind or case.node is None or symptom.node is None:
        return symptom.kind == case.kind
    return working.user_name(symptom.node) == case.node and (reduced or working.branch_of(symptom.node) == case.branch)


def _saved_feed(folder: Path, variant: Variant) -> Feed:
    """Read a case's input. Raises InputError if the model now needs an input that it lacks."""
    feed = read_feed(folder, variant.inputs)
    if missing := [port.name for port in variant.inputs if port.name not in feed and not port.optional]:
        raise InputError(
            f"the model now needs the input {missing[0]!r}, which this case lacks. Delete the case and run again."
        )
    return feed


def _remade_feed(case: Case, variant: Variant, settings: Settings) -> Feed:
    """Make a case's input again from its recipe, where it was too large to keep. Raises InputError if it differs."""
    overrides = Overrides(values=settings.values, masks=settings.masks)
    space = infer_space(variant.graph, overrides, str(variant.working.path))
    feed = space.feed(space.recipe(case.recipe.sizes, case.recipe.patterns, case.recipe.seed))
    if {name: list(shape) for name, shape in shapes_of(feed).items()} != case.shapes:
        raise InputError("its input was too large to keep, and cannot be made again. Delete the case and run again.")
    return feed
