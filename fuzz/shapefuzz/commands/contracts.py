"""`shapefuzz init`: measures where a model works, and tests it again under that contract."""

import dataclasses
import itertools
import shlex
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from hypothesis_onnx.inputs.sizes import SizeSet
from shapefuzz.commands.draft import Draft
from shapefuzz.commands.known import with_known
from shapefuzz.commands.many import until_finished
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import run_model
from shapefuzz.core.events import Finished, Listener
from shapefuzz.core.results import Clause, Contract, Finding, ModelReport
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import RAISED_KINDS
from shapefuzz.search.envelope import Envelope
from shapefuzz.search.searching import Search
from shapefuzz.triage.patterns import common_window, passing_sizes, sizes_to_accept

# One tie may hide another, so each that is found costs another measurement.
_MOST_MEASUREMENTS = 3
__all__ = ["Clause", "Contract", "draft_contract"]
# A size that was baked in often lets 1 pass too, by broadcasting.
_MOST_PINNED_SIZES = 2
# There is no search when no input ran.
Searched = tuple[ModelReport, Search | None]


def draft_contract(path: Path, settings: Settings, listener: Listener, stop: threading.Event) -> Contract:
    quiet = until_finished(listener)
    dims: list[Clause] = []
    for _ in range(_MOST_MEASUREMENTS):
        report, search = _measure(path, _under(settings, dims), quiet, stop)
        if search is None or report.interrupted:
            break
        if not (ties := _ties(report, search)):
            dims += _ranges(report, search)
            break
        dims += ties
    if not report.interrupted:
        report, search = _search(path, _under(settings, dims), quiet, stop)
        report = with_known(report, settings.known)
    pinned = {clause.name for clause in dims if not clause.accepted}
    known = [
        _known(finding, search, pinned, settings.dims)
        for finding in (*report.failures, *(report.warnings if settings.strict else ()))
        if finding.same_cause_as is None and finding.kind != "load_error" and pinned.isdisjoint(_limits(finding))
    ]
    report = with_known(report, {**settings.known, **_accepted(known)})
    listener(Finished(report))
    return Contract(tuple(dims), tuple(known), report)


def _accepted(clauses: list[Clause]) -> dict[str, str]:
    return {clause.name: clause.value for clause in clauses if clause.accepted}


def _under(settings: Settings, dims: list[Clause]) -> Settings:
    return dataclasses.replace(settings, dims={**settings.dims, **_accepted(dims)})


def _search(path: Path, settings: Settings, listener: Listener, stop: threading.Event) -> Searched:
    explorers = []

    def explore(search: Search, settings: Settings, draft: Draft) -> None:
        explorers.append(search)
        smoke_search(search, settings, draft)

    return run_model(path, settings, explore, listener, stop), explorers[0] if explorers else None


def _measure(path: Path, settings: Settings, listener: Listener, stop: threading.Event) -> Searched:
    """Only a loud fault may narrow a range, or the range would hide wrong numbers. No case is kept."""
    with tempfile.TemporaryDirectory(prefix="shapefuzz-", ignore_cleanup_errors=True) as scratch:
        loud = dataclasses.replace(
            settings,
            checks=frozenset(filter(settings.wants, RAISED_KINDS)),
            crashes=Path(scratch),
            reduce_time=0,
            known={},
        )
        return _search(path, loud, listener, stop)


def _limits(finding: Finding) -> dict[str, str]:
    """The --dim flags under which a finding no longer counts."""
    words = shlex.split(finding.diagnosis.accept or "")
    flags = [word.rpartition("=") for flag, word in itertools.pairwise(words) if flag == "--dim"]
    return {name: spec for name, _, spec in flags}


def _open_dims(search: Search) -> list[str]:
    return [label for label, dim in search.space.dims.items() if not dim.stated]


def _ties(report: ModelReport, search: Search) -> list[Clause]:
    """At most one, since the next could define a dim by itself."""
    return [
        Clause(name, spec, finding.diagnosis.headline)
        for finding in report.failures
        for name, spec in _limits(finding).items()
        if name in _open_dims(search) and SizeSet.parse(spec) is None
    ][:1]


def _ranges(report: ModelReport, search: Search) -> list[Clause]:
    envelope = Envelope(search.log)
    clauses = []
    for label in _open_dims(search):
        blamed = sorted((f for f in report.failures if label in _limits(f)), key=lambda f: f.empty_input)
        branches = list(envelope.branch_windows(label).values())
        if any(not finding.empty_input for finding in blamed):  # the limit that holds with the other dims as usual
            window = common_window([envelope.window(label, base) for base in envelope.bases])
        else:
            window = common_window(branches) if branches else envelope.overall(label)
        if not any(window.sizes(True)):
            continue
        sizes = passing_sizes(window)
        why = "; ".join(dict.fromkeys(finding.diagnosis.headline for finding in blamed))
        if all(span.low == span.high for span in sizes.spans) and len(sizes.spans) <= _MOST_PINNED_SIZES:
            advice = "It is declared dynamic, so export again, or accept that with the next line."
            clauses.append(Clause(label, str(sizes), f"{label} works only at {sizes}. {advice}", accepted=False))
            continue
        sizes = sizes_to_accept(window, search.space.dims[label])
        tried = f"tried up to {max(window.verdicts)}" if sizes.high is None else ""
        clauses.append(Clause(label, str(sizes), "; ".join(filter(None, (why, tried))) or "other sizes fail"))
    return clauses


def _is_limit(finding: Finding, search: Search) -> bool:
    """A clean error that sizes bring on. One that other values avoid at the same sizes is a fault."""
    if finding.kind != "error" or finding.severity != "failure" or finding.flaky or not finding.dims:
        return False
    user_name = search.variant.working.user_name
    ran, failed = set(), set()
    for recipe, result in search.log.results.items():
        place = (frozenset(recipe.sizes.items()), search.space.branch(recipe))
        if result.ran:
            ran.add(place)
        elif any((symptom.node and user_name(symptom.node)) == finding.node for symptom in result.symptoms):
            failed.add(place)
    return ran.isdisjoint(failed)


def _known(finding: Finding, search: Search | None, pinned: set[str], stated: Mapping[str, str]) -> Clause:
    diagnosis = finding.diagnosis
    if not (search and _is_limit(finding, search)):
        doubt = "This is a fault, and no limit."
    elif not pinned.isdisjoint(finding.dims):
        doubt = "This may come from a pinned dim."
    elif not stated.keys().isdisjoint(_limits(finding)):
        doubt = f"The ranges that you stated include it; {diagnosis.accept} would not."
    else:
        return Clause(finding.id, diagnosis.cause or "a limit that no range can say", diagnosis.headline)
    comment = f"{diagnosis.headline}. {doubt} Repair the model, or accept it with the next line."
    return Clause(finding.id, diagnosis.cause or "still to be repaired", comment, accepted=False)
