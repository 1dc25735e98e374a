"""How far each check went, read from the results of a search."""

import contextlib
from collections import Counter
from collections.abc import Collection

from hypothesis_onnx.axes import How
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.ops import has_any_trait
from shapefuzz.checks import KINDS, REFERENCE_KINDS
from shapefuzz.core.coverage import CheckCoverage
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.symptoms import INPUT_INDEPENDENT, RAISED_KINDS
from shapefuzz.core.verdicts import DoesNotApply, Fail, NotChecked, Pass, SkipReason
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Result, Results

# One case with such a verdict withdraws a check's claim, however many others have passed.
_LASTING_DOUBTS = (SkipReason.ONLY_IN_FRONT, SkipReason.FAINT_MIXING)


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
        if kind == "padding_sensitive" and "batch_mixing" in failed and oracle.space.batch in up_to:
            up_to[str(oracle.space.batch)] = 1  # it pads one sample alone, which does not speak for a batch that mixes
        obstacle = _left_out(oracle, kind) or ruled_out.get(kind) or _lasting_doubt(full, kind)
        if kind in failed:
            coverage[kind] = CheckCoverage("failed", up_to)
        elif obstacle:
            coverage[kind] = _unchecked(obstacle)
        elif _is_proved(oracle, full, kind):
            coverage[kind] = CheckCoverage("proved", up_to)
        elif kind == "batch_mixing" and judged and (doubt := _doubt_about_rows(oracle, full, judged)):
            coverage[kind] = _unchecked(doubt)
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


def _lasting_doubt(results: Results, kind: str) -> NotChecked | None:
    """Return the verdict of a case that speaks against a check's claim, without being a finding, if there is one."""
    for result in results.values():
        verdict = result.verdicts.get(kind)
        if isinstance(verdict, NotChecked) and verdict.reason in _LASTING_DOUBTS:
            return verdict
    return None


def _doubt_about_rows(oracle: Oracle, results: Results, judged: list[Recipe]) -> NotChecked | None:
    """Return why the batches that passed do not speak for the others, if the graph shows a reason.

    "Tested up to" is read as covering the smaller sizes, so it must not span some at which rows are likely to mix.
    """
    rows, space, graph = oracle.proof.rows, oracle.space, oracle.variant.graph
    if rows is None:
        return None
    ordinary = {recipe: result for recipe, result in results.items() if not space.unusual_input(recipe)}
    batches = [space.point(recipe) for recipe, result in ordinary.items() if result.ran and recipe.sizes[rows.dim] > 1]
    for suspect in rows.flow.suspects:
        regroups = suspect.how is How.REGROUPS and any(map(suspect.when.holds, batches))
        if regroups and not any(suspect.when.holds(space.point(recipe)) for recipe in judged):
            return NotChecked(SkipReason.REGROUPED, (suspect.node,))
    # An index that runs past the end of the last sample runs from any other sample into the next.
    failing = {symptom.node for result in ordinary.values() for symptom in result.symptoms if symptom.kind == "error"}
    for name in rows.flow.unfollowed:
        if name in failing and has_any_trait(graph.nodes[name], "gathers", "scatters", "takes coordinates"):
            return NotChecked(SkipReason.STRAY_INDICES, (name,))
    return None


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
