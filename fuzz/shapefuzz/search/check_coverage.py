"""How far each check went, read from the results of a search."""

import contextlib
from collections import Counter
from collections.abc import Collection

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks import KINDS, REFERENCE_KINDS
from shapefuzz.core.coverage import CheckCoverage
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.symptoms import INPUT_INDEPENDENT, RAISED_KINDS
from shapefuzz.core.verdicts import DoesNotApply, Fail, NotChecked, Pass, SkipReason
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Result, Results


def check_coverage(oracle: Oracle, results: Results, failed: Collection[str]) -> dict[str, CheckCoverage]:
    """Return for each check whether it failed, was proved, was tested, or was not made, and up to which sizes.

    `failed` are the kinds of the failures that were found.
    """
    full = {recipe: result for recipe, result in results.items() if not oracle.space.empty_dims(recipe)}
    ruled_out: dict[str, NotChecked] = {}
    with contextlib.suppress(Interrupted):  # to ask a check may need a worker
        ruled_out = oracle.checks.ruled_out
    coverage = {}
    for kind in KINDS:
        judged = [recipe for recipe, result in full.items() if _is_judged(result, kind)]
        up_to = _largest_sizes(judged)
        obstacle = _left_out(oracle, kind) or ruled_out.get(kind) or _needs_padding_in_front(full, kind)
        if kind in failed:
            coverage[kind] = CheckCoverage("failed", up_to)
        elif obstacle:
            coverage[kind] = _unchecked(obstacle)
        elif _is_proved(oracle, full, kind):
            coverage[kind] = CheckCoverage("proved", up_to)
        elif judged or kind in INPUT_INDEPENDENT:
            coverage[kind] = CheckCoverage("tested", up_to, only_at=_single_batch(oracle, judged, kind))
        else:
            coverage[kind] = _unchecked(_commonest_reason(full, kind))
    return coverage


def _unchecked(verdict: NotChecked) -> CheckCoverage:
    return CheckCoverage("not_applicable" if isinstance(verdict, DoesNotApply) else "not_checked", verdict=verdict)


def _left_out(oracle: Oracle, kind: str) -> NotChecked | None:
    """Return why the user's flags keep a check from being made, if they do."""
    if kind in REFERENCE_KINDS and oracle.checks.criteria.reference is None:
        return DoesNotApply(SkipReason.NO_REFERENCE)
    return None if oracle.settings.wants(kind) else NotChecked(SkipReason.NOT_ASKED)


def _needs_padding_in_front(results: Results, kind: str) -> NotChecked | None:
    """Return the verdict that padding is ignored only in front, if any case gave it. The other cases do not undo it."""
    verdict = NotChecked(SkipReason.ONLY_IN_FRONT)
    return verdict if any(result.verdicts.get(kind) == verdict for result in results.values()) else None


def _single_batch(oracle: Oracle, judged: list[Recipe], kind: str) -> dict[str, int]:
    """Return the one batch at which mixing was judged, if "up to" would suggest that smaller ones were judged too."""
    batch = oracle.space.batch
    if kind != "batch_mixing" or batch is None or batch not in oracle.space.dims:
        return {}
    sizes = {recipe.sizes[batch] for recipe in judged}
    return {batch: max(sizes)} if len(sizes) == 1 and max(sizes) > 2 else {}


def _is_judged(result: Result, kind: str) -> bool:
    """Whether a case could have shown a fault of this kind."""
    if kind in RAISED_KINDS:
        return result.ran
    verdict = result.verdicts.get(kind)
    return isinstance(verdict, Fail) or (isinstance(verdict, Pass) and not verdict.is_trivial)


def _largest_sizes(recipes: list[Recipe]) -> dict[str, int]:
    return {label: max(recipe.sizes[label] for recipe in recipes) for label in recipes[0].sizes} if recipes else {}


def _is_proved(oracle: Oracle, results: Results, kind: str) -> bool:
    """Whether the graph proves that a check holds at every size. Only errors and mixing can be proved absent.

    One run that shows the fault withdraws a proof, even if it is only a warning.
    """
    proof = oracle.proof
    if any(symptom.kind == kind for result in results.values() for symptom in result.symptoms):
        return False
    if kind == "batch_mixing":  # the proof rests on the shapes, so a run that went otherwise withdraws it too
        return proof.is_of_target and not proof.disputed and proof.rows is not None and proof.rows.flow.is_independent
    return kind == "error" and proof.covers_target


def _commonest_reason(results: Results, kind: str) -> NotChecked:
    """Return why a check judged none of the cases: the reason that it gave most often."""
    verdicts = [result.verdicts.get(kind) for result in results.values()]
    reasons = Counter(verdict for verdict in verdicts if isinstance(verdict, NotChecked))
    if reasons:
        return reasons.most_common(1)[0][0]
    if kind == "batch_mixing" and any(isinstance(verdict, Pass) for verdict in verdicts):
        return NotChecked(SkipReason.LONE_SAMPLE)
    return NotChecked(SkipReason.NO_SUITABLE_CASE)
