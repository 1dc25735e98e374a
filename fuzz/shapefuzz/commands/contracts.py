"""`shapefuzz init`: measures where a model works, and tests it again under that contract."""

import dataclasses
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.inputs.sizes import SizeSet
from shapefuzz.commands.draft import Draft
from shapefuzz.commands.many import until_finished
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import run_model
from shapefuzz.core.events import Finished, Listener
from shapefuzz.core.results import Clause, Contract, Finding, ModelReport
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import RAISED_KINDS
from shapefuzz.reports import contracts as words
from shapefuzz.search.searching import Search
from shapefuzz.search.specs import spec_of
from shapefuzz.triage.patterns import Pattern

# A limit that only running shows may hide another, so each round that finds one costs another.
_MOST_MEASUREMENTS = 3
# A size that was baked in often lets 1 pass too, by broadcasting.
_MOST_PINNED_SIZES = 2


class _Searched(NamedTuple):
    report: ModelReport
    # There is no search when no input ran.
    search: Search | None
    patterns: dict[str, Pattern]


def draft_contract(path: Path, settings: Settings, listener: Listener, stop: threading.Event) -> Contract:
    quiet = until_finished(listener)
    dims: list[Clause] = []
    where: list[Clause] = []
    for round_ in range(1, _MOST_MEASUREMENTS + 1):
        done = _measure(path, _under(settings, dims, where), quiet, stop)
        if done.search is None or done.report.interrupted:
            break
        where += (conditions := _conditions(done, done.search))
        if done.search.proof.stands or not conditions or round_ == _MOST_MEASUREMENTS:
            dims = _ranges(done, done.search)
            break
    if not done.report.interrupted:
        done = _search(path, _under(settings, dims, where), quiet, stop)
    report = done.report
    pinned = {clause.name for clause in dims if not clause.accepted}
    known = [
        _known(finding, done.patterns.get(finding.id), pinned)
        for finding in (*report.failures, *(report.warnings if settings.strict else ()))
        if finding.same_cause_as is None and finding.kind != "load_error"
        if pinned.isdisjoint(_offered(done.patterns.get(finding.id)))
    ]
    if _accepted(known) and not report.interrupted:
        settings = dataclasses.replace(settings, known={**settings.known, **_accepted(known)})
        report = _search(path, _under(settings, dims, where), quiet, stop).report
    listener(Finished(report))
    return Contract(tuple(dims), tuple(known), report, tuple(where))


def _accepted(clauses: Iterable[Clause]) -> dict[str, str]:
    return {clause.name: clause.value for clause in clauses if clause.accepted}


def _under(settings: Settings, dims: list[Clause], where: list[Clause]) -> Settings:
    conditions = (*settings.where, *(clause.value for clause in where))
    return dataclasses.replace(settings, dims={**settings.dims, **_accepted(dims)}, where=conditions)


def _search(path: Path, settings: Settings, listener: Listener, stop: threading.Event) -> _Searched:
    seen: list[tuple[Search | None, dict[str, Pattern]]] = [(None, {})]

    def explore(search: Search, settings: Settings, draft: Draft) -> None:
        seen.append((search, draft.patterns))
        smoke_search(search, settings, draft)

    return _Searched(run_model(path, settings, explore, listener, stop), *seen[-1])


def _measure(path: Path, settings: Settings, listener: Listener, stop: threading.Event) -> _Searched:
    """Only a loud fault may narrow a range, or the range would hide wrong numbers. No case is kept."""
    with scratch_folder() as scratch:
        checks = frozenset(filter(settings.wants, RAISED_KINDS))
        loud = dataclasses.replace(settings, checks=checks, crashes=scratch, reduce_time=0, known={})
        return _search(path, loud, listener, stop)


def _offered(pattern: Pattern | None) -> dict[str, SizeSet]:
    return pattern.accept.dims if pattern and pattern.accept else {}


def _leaders(done: _Searched) -> list[tuple[Finding, Pattern]]:
    return [(finding, done.patterns[finding.id]) for finding in done.report.findings if finding.id in done.patterns]


def _conditions(done: _Searched, search: Search) -> list[Clause]:
    """The limits that span dims, but for those that would cut into a range that the user stated."""
    return [
        Clause("", formula, finding.diagnosis.cause or finding.diagnosis.headline)
        for finding, pattern in _leaders(done)
        for limit, formula in (pattern.accept.where.items() if pattern.accept else ())
        if not all(name in search.space.dims and search.space.dims[name].stated for name in limit.demand.variables)
    ]


def _ranges(done: _Searched, search: Search) -> list[Clause]:
    """A range is open at its top only where that is proved. Otherwise it ends at the largest size that passed."""
    clauses = []
    for label, dim in search.space.dims.items():
        passed = done.report.dims[label].passed if label in done.report.dims else ()
        if dim.stated or not passed or not (largest := passed[-1][1]):
            continue
        blamed = [(f, _offered(pattern)[label]) for f, pattern in _leaders(done) if label in _offered(pattern)]
        sizes = dim.sizes.intersection(SizeSet.of(max(search.space.least[label], min(1, passed[0][0])))) or dim.sizes
        proved = spec_of(search.proof.demand_on(label), sizes.low)
        for offered in filter(None, [*(offered for _, offered in blamed), proved]):
            sizes = sizes.intersection(offered) or sizes
        why = [finding.diagnosis.headline for finding, _ in blamed if finding.severity == "failure"]
        if why and all(span.low == span.high for span in sizes.spans) and len(sizes.spans) <= _MOST_PINNED_SIZES:
            clauses.append(Clause(label, str(sizes), words.pinned(label, sizes), accepted=False))
            continue
        is_cut = not search.proof.covers_target and (sizes.high is None or sizes.high > largest)
        sizes = sizes.intersection(SizeSet.of(0, largest)) or sizes if is_cut else sizes
        is_joint = any(limit.dim is None and label in limit.demand.variables for limit in search.proof.limits)
        comment = words.range_comment(why, is_cut, search.proof.covers_target, needs_where=is_joint or not proved)
        clauses.append(Clause(label, str(sizes), comment))
    return clauses


def _known(finding: Finding, pattern: Pattern | None, pinned: set[str]) -> Clause:
    """Only a clean error that sizes bring on is a limit. One that other values avoid is a fault."""
    is_error = finding.kind == "error" and finding.severity == "failure" and not finding.flaky
    is_limit = bool(is_error and finding.dims and pattern and not pattern.follows_values)
    is_stated = bool(pattern and pattern.accept)
    return words.known_clause(finding, is_limit, not pinned.isdisjoint(finding.dims), is_stated)
