"""What came of comparing a model with its reference, read from the results of the search."""

import contextlib
import dataclasses
import math
from collections import Counter
from dataclasses import dataclass, field

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import FALSE, Condition
from shapefuzz.compare.references import Reference
from shapefuzz.core.comparison import Comparison, ErrorBySize, RunTimes
from shapefuzz.core.severity import Hindrance, Untested
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.reports import targets
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Results
from shapefuzz.search.size_changes import size_changes

# The size of each dim. Cases that differ only in their values count as one.
Sizes = tuple[tuple[str, int], ...]
# The two files are timed on the largest compared input that should take no more seconds than this.
_TIMED_SECONDS = 0.1
# The least of several times is the one that other processes disturbed least.
_TIMED_RUNS = 5
# A slow model is timed fewer times: no run starts once they have taken this many seconds.
_TIMING_BUDGET = 2


@dataclass(frozen=True)
class Compared:
    comparison: Comparison | None = None
    notes: tuple[str, ...] = ()
    # Set if no case could be compared, though the user asked for that.
    untested: Untested | None = None


@dataclass
class _Tally:
    """What the verdicts of the comparison say, added up."""

    # The largest error at each set of sizes, and an input that has those sizes.
    errors: dict[Sizes, float] = field(default_factory=dict)
    examples: dict[Sizes, Recipe] = field(default_factory=dict)
    # For each set of sizes at which no comparison could be made, the first input and the reason.
    not_compared: dict[Sizes, tuple[Recipe, NotChecked]] = field(default_factory=dict)
    outputs: set[str] = field(default_factory=set)
    # The error from which a difference is a failure.
    limit: float = 0.0


def summarise_comparison(oracle: Oracle, results: Results, has_failed: bool) -> Compared:
    """Sum up how the model compared with its reference, for the report. It is empty if no comparison was asked for.

    Against another ONNX file, both are also timed. `has_failed` says that the model has a failure already.
    """
    reference = oracle.checks.criteria.reference
    if reference is None or not oracle.settings.wants("target_mismatch"):
        return Compared()
    tally = _tally(results)
    not_compared = list(tally.not_compared.values())
    if not tally.errors:
        return Compared(untested=_nothing_compared(oracle, reference, not_compared, has_failed))

    changes = size_changes(oracle)
    lost, gained = (changes.lost, changes.gained) if changes else (FALSE, FALSE)
    times = _run_times(oracle, reference, list(tally.examples.values()))
    comparison = Comparison(
        reference=reference.title,
        compared=len(tally.errors),
        not_compared=len(not_compared),
        line=tally.limit,
        errors=_errors_by_size(tally.errors),
        sizes_compared=changes is not None,
        lost=_formula(lost, oracle.space),
        gained=_formula(gained, oracle.space),
        time_ratio=_rounded(times.ratio) if times else None,
    )
    summary = [targets.errors_text(comparison, list(tally.errors.values()))]
    if changes:
        summary.append(targets.changes_text(lost, gained, oracle.space))
    elif _is_onnx_file(reference):
        summary.append(targets.CHANGES_UNKNOWN)
    if times:
        summary.append(targets.times_text(times))
    return Compared(dataclasses.replace(comparison, summary="; ".join(summary)), _notes(oracle, tally))


def _tally(results: Results) -> _Tally:
    """Add up the comparison's verdicts by set of sizes. One counts as compared if any case with those sizes was."""
    tally = _Tally()
    for recipe, result in results.items():
        verdict = result.verdicts.get("target_mismatch")
        if verdict is None:
            continue
        sizes, measured = tuple(recipe.sizes.items()), verdict.measurement
        if measured:
            tally.outputs |= measured.outputs
        if isinstance(verdict, NotChecked):
            tally.not_compared.setdefault(sizes, (recipe, verdict))
        elif measured and measured.error is not None:
            tally.errors[sizes] = max(measured.error, tally.errors.get(sizes, 0))
            tally.examples.setdefault(sizes, recipe)
            tally.limit = measured.limit
    for sizes in tally.errors:  # other values could be compared there
        tally.not_compared.pop(sizes, None)
    return tally


def _notes(oracle: Oracle, tally: _Tally) -> tuple[str, ...]:
    """Say which input shapes and which outputs were left out of the comparison."""
    reasons: Counter[NotChecked] = Counter()
    for _, verdict in tally.not_compared.values():
        # A refusal's message has the sizes in it, and would make each one a reason of its own.
        reasons[NotChecked(verdict.reason) if _is_refusal(verdict) else verdict] += 1
    left_out = [port.name for port in oracle.variant.outputs if port.name not in tally.outputs]
    random = [name for name in left_out if name in oracle.variant.random_values]
    no_tensors = [name for name in left_out if name not in random]
    note = targets.not_compared_note(reasons.most_common(), random, no_tensors)
    return (note,) if note else ()


def _is_refusal(verdict: NotChecked) -> bool:
    return verdict.reason is SkipReason.REFERENCE_RAISES


def _is_onnx_file(reference: Reference) -> bool:
    return reference.is_authority and reference.working is not None


def _formula(condition: Condition, space: Space) -> str | None:
    return None if condition == FALSE else condition.text(space.plain_names)


def _run_times(oracle: Oracle, reference: Reference, compared: list[Recipe]) -> RunTimes | None:
    """Return the fastest run of the model and of another ONNX file on one input, or None if they cannot be timed.

    They run in turns, on the largest ordinary input that is still quick. The other file runs on the CPU, so both must.
    """
    ordinary = [recipe for recipe in compared if not oracle.space.unusual_input(recipe)]
    if not ordinary or not _is_onnx_file(reference) or not oracle.proof.is_of_target:
        return None
    ordinary.sort(key=lambda recipe: oracle.workload(recipe).seconds)
    light = [recipe for recipe in ordinary if oracle.workload(recipe).seconds <= _TIMED_SECONDS]
    feed = oracle.space.feed(light[-1] if light else ordinary[0])

    ours: list[float] = []
    theirs: list[float] = []
    with contextlib.suppress(Interrupted):
        while len(ours) < _TIMED_RUNS and sum(ours) + sum(theirs) < _TIMING_BUDGET:
            here, there = oracle.variant.run(feed, data=True), reference.run(oracle.variant, feed)
            if isinstance(there, NotChecked) or not (here.ok and there.ok):
                return None
            ours.append(here.seconds)
            theirs.append(there.seconds)
    if not ours or min(theirs) <= 0:
        return None
    return RunTimes(min(ours), min(theirs))


def _nothing_compared(
    oracle: Oracle, reference: Reference, not_compared: list[tuple[Recipe, NotChecked]], has_failed: bool
) -> Untested | None:
    """Return why a model is untested when no case could be compared, or None if its verdict stands all the same.

    A failure stands without the comparison, unless the user's own reference is unusable, which must be heard.
    """
    if reference.runner.target.is_implied:
        return None
    if not not_compared:  # the reference was never asked
        is_missed = reference.is_authority and not has_failed
        return Untested(Hindrance.NOTHING_COMPARED, (reference.title, None, None)) if is_missed else None
    if has_failed and not reference.is_authority:
        return None
    for recipe, verdict in not_compared:
        if _is_refusal(verdict):
            shapes, ports = oracle.space.shapes(recipe), oracle.space.ports
            given = {name: f"{ports[name].dtype}{list(shape)}" for name, shape in shapes.items()}
            return Untested(Hindrance.NOTHING_COMPARED, (reference.title, verdict, given))
    # No input was refused, so the commonest other reason is given.
    [(commonest, _)] = Counter(verdict for _, verdict in not_compared).most_common(1)
    return Untested(Hindrance.NOTHING_COMPARED, (reference.title, commonest, None))


def _errors_by_size(errors: dict[Sizes, float]) -> dict[str, ErrorBySize]:
    """Return, for each size of each dim, the least and the greatest error among the cases with that size.

    The report keeps this table, which shows whether the distance from the reference grows with a dim.
    """
    seen: dict[str, dict[int, list[float]]] = {}
    for sizes, error in errors.items():
        for label, size in sizes:
            seen.setdefault(label, {}).setdefault(size, []).append(error)
    table = {}
    for label, by_size in seen.items():
        rows = [(size, _rounded(min(each)), _rounded(max(each))) for size, each in sorted(by_size.items())]
        table[label] = tuple(rows)
    return table


def _rounded(number: float) -> float | None:
    """Round to three significant digits. What is not finite becomes None, since JSON cannot hold it."""
    return float(f"{number:.3g}") if math.isfinite(number) else None
