"""The formula of where a model runs, for programs and for people."""

from collections.abc import Sequence

from hypothesis_onnx.analysis import Reason
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import ITEMS
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, equal
from hypothesis_onnx.shapes.simplify import simplify
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.results import EnvelopeReport
from shapefuzz.core.rules import joined
from shapefuzz.core.text import shortened
from shapefuzz.model.working import WorkingModel
from shapefuzz.reports.rules import formula_text, sizes_text
from shapefuzz.search.proof import Proof
from shapefuzz.triage.patterns import Pattern

_BLIND = {
    Reason.UNKNOWN_OPERATOR: "there is no rule for {}",
    Reason.RULE_FAILED: "the rule for {} does not fit that node ({})",
    Reason.DEPENDS_ON_DATA: "{} depends on the values",
    Reason.STALE_SHAPE: "the shape that the file stores for {} is not the computed one",
    Reason.TOO_COMPLEX: "the formula grows too large at {}",
    Reason.UNPREDICTABLE: "{} follows no known rule at some sizes",
    Reason.NOT_INTEGER: "the rule of {} passes through floating point",
}


def envelope_report(proof: Proof, working: WorkingModel, raising: Sequence[Pattern] = ()) -> EnvelopeReport:
    """`raising` says when the errors that were found show. What the graph did not foresee of them goes in too."""
    space = proof.space
    rules = [
        pattern.rule
        for pattern in raising
        if pattern.rule and pattern.when is not None and not pattern.needs_empty_input
    ]
    steps = [space.generation.limit] if space.generation else []  # a matter of values, and not of sizes
    seen = joined(
        limit for rule in rules for limit in rule.limits if limit.demand not in steps and limit not in proof.limits
    )
    seen = seen if seen.variables <= space.plain_names.keys() else TRUE
    runs = proof.runs_on_cpu if seen == TRUE else simplify(proof.runs_on_cpu & seen, TRUE, proof.least)
    formula = proof.formula & seen
    formula = all_of(part for part in formula.conjuncts if part.variables <= space.plain_names.keys())
    has_others = (
        bool(space.dims) and not proof.stands and any(not p.needs_empty_input and p.when is None for p in raising)
    )
    whens = [pattern.when.variables for pattern in raising if pattern.when is not None]
    return EnvelopeReport(
        formula.text(space.plain_names),
        _variables(space, formula.variables.union(*whens, space.dims)),
        "proved" if proof.stands else "observed",
        _summary(proof, runs) + ", but for the errors that were found" * has_others,
        proof.confirmed,
        _remark(proof, working),
    )


def _variables(space: Space, used: frozenset[str]) -> dict[str, dict[str, str | int]]:
    places: dict[str, dict[str, str | int]] = {
        name: {"input": axis.input, "axis": "items" if axis.position == ITEMS else axis.position}
        for axis, name in space.identifiers().items()
        if space.labels[axis] in used
    }
    return places | {space.plain_names[flag]: {"input": name} for flag, name in space.flags.items() if flag in used}


def _summary(proof: Proof, runs: Condition) -> str:
    space = proof.space
    fixed = all_of(equal(variable(label), tie.size) for label, tie in space.ties.items() if isinstance(tie.size, int))
    runs &= fixed
    words = {FALSE: "no size will do", TRUE: "sizes are 1 or more" * bool(space.dims)}.get(runs)
    steps = space.generation
    positions = f", and {shortened(steps.input)!r} stays under {steps.rows}" if steps else ""
    ending = positions or ", with no other limit" * (runs == TRUE and bool(space.dims) and proof.stands)
    return (formula_text(runs, space) if words is None else words) + ending


def _gets_values(graph: Graph, node: str, space: Space) -> bool:
    """The first of several operands is the data, and the others say what to do with it."""
    operands = graph.nodes[node].input
    return not graph.descendants(space.ports, by_value=True).isdisjoint(operands[1:] or operands)


def _remark(proof: Proof, working: WorkingModel) -> str | None:
    for spot in proof.analysis.blind_spots[:1]:
        words = _BLIND[spot.reason]
        if spot.reason is Reason.DEPENDS_ON_DATA and not _gets_values(working.graph, spot.node, proof.space):
            words = "the analysis cannot follow the numbers that reach {}"
        return words.format(working.describe(spot.node), spot.error)
    if proof.disputed:
        sizes = proof.disputed[0].sizes
        return f"a run{f' at {sizes_text(sizes)}' if sizes else ''} went otherwise than the graph says"
    return None if proof.is_of_target else "the proof is of ONNX Runtime's CPU provider, and not of this target"
