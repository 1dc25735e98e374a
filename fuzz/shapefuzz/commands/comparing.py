"""What came of comparing a model with its reference, read from the results of the search."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.compare.references import Reference
from shapefuzz.core.comparison import Comparison
from shapefuzz.core.severity import Hindrance, Untested
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.reports import targets
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Results

# The size of each dim. Cases that differ only in their values count as one.
Sizes = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Compared:
    comparison: Comparison | None = None
    notes: tuple[str, ...] = ()
    # Set if no case could be compared, though the user asked for that.
    untested: Untested | None = None


def summarise_comparison(oracle: Oracle, results: Results, has_failed: bool) -> Compared:
    reference = oracle.checks.criteria.reference
    if reference is None or not oracle.settings.wants("target_mismatch"):
        return Compared()
    errors: dict[Sizes, float] = {}
    unmade: dict[Sizes, tuple[Recipe, NotChecked]] = {}
    outputs: set[str] = set()
    limit = 0.0
    for recipe, result in results.items():
        verdict, sizes = result.verdicts.get("target_mismatch"), tuple(recipe.sizes.items())
        measured = verdict.measurement if verdict else None
        outputs |= measured.outputs if measured else set()
        if isinstance(verdict, NotChecked):
            unmade.setdefault(sizes, (recipe, verdict))
        elif measured and measured.error is not None:
            errors[sizes], limit = max(measured.error, errors.get(sizes, 0)), measured.limit
    never_made = [entry for sizes, entry in unmade.items() if sizes not in errors]
    if not errors:
        return Compared(untested=_nothing_compared(oracle, reference, never_made, has_failed))

    comparison = Comparison(reference.title, len(errors), len(never_made), limit, _errors_by_size(errors))
    reasons = Counter(NotChecked(verdict.reason) if _is_refusal(verdict) else verdict for _, verdict in never_made)
    left_out = [port.name for port in oracle.variant.outputs if port.name not in outputs]
    random = [name for name in left_out if name in oracle.variant.random_values]
    no_tensors = [name for name in left_out if name not in random]
    note = targets.comparison_note(comparison, list(errors.values()), reasons.most_common(), random, no_tensors)
    return Compared(comparison, (note,))


def _is_refusal(verdict: NotChecked) -> bool:
    return verdict.reason is SkipReason.REFERENCE_RAISES


def _nothing_compared(
    oracle: Oracle, reference: Reference, unmade: list[tuple[Recipe, NotChecked]], has_failed: bool
) -> Untested | None:
    """A failure stands without the comparison, unless the user's own reference is unusable, which must be heard."""
    if reference.runner.target.is_implied:
        return None
    if not unmade:
        is_missed = reference.is_authority and not has_failed
        return Untested(Hindrance.NOTHING_COMPARED, (reference.title, None, None)) if is_missed else None
    if has_failed and not reference.is_authority:
        return None
    for recipe, verdict in unmade:
        if _is_refusal(verdict):
            shapes, ports = oracle.space.shapes(recipe), oracle.space.ports
            given = {name: f"{ports[name].dtype}{list(shape)}" for name, shape in shapes.items()}
            return Untested(Hindrance.NOTHING_COMPARED, (reference.title, verdict, given))
    commonest = Counter(verdict for _, verdict in unmade).most_common(1)[0][0]
    return Untested(Hindrance.NOTHING_COMPARED, (reference.title, commonest, None))


def _errors_by_size(errors: dict[Sizes, float]) -> dict[str, tuple[tuple[int, float | None, float | None], ...]]:
    """For each size of each dim, the least and the greatest error among the cases with that size."""
    seen: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for sizes, error in errors.items():
        for label, size in sizes:
            seen[label][size].append(error)
    return {
        label: tuple((size, _rounded(min(each)), _rounded(max(each))) for size, each in sorted(by_size.items()))
        for label, by_size in seen.items()
    }


def _rounded(error: float) -> float | None:
    return float(f"{error:.3g}") if math.isfinite(error) else None
