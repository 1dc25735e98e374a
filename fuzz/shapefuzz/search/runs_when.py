"""The formula of where a model runs: what the graph says, and what the search saw beyond that."""

from collections.abc import Sequence

from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.ops import has_any_trait, has_trait
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of
from hypothesis_onnx.shapes.simplify import simplify
from shapefuzz.core.coverage import RunsWhen
from shapefuzz.core.faults import Trigger
from shapefuzz.core.rules import joined, parts_of
from shapefuzz.search.proof import Proof


def runs_when(proof: Proof, graph: Graph, errors: Sequence[Trigger] = ()) -> RunsWhen:
    """Join the graph's limits with those that only running found. `errors` has the trigger of each error."""
    space = proof.space
    unforeseen = _unforeseen(proof, errors)
    limits = proof.runs_on_cpu
    if unforeseen != TRUE:
        limits = simplify(limits & unforeseen, TRUE, proof.least)
    whole = proof.formula & unforeseen
    # A part on a size that no input tells, such as a number of detections, cannot be stated.
    formula = all_of(part for part in whole.conjuncts if part.variables <= space.plain_names.keys())
    conditions = [trigger.when for trigger in errors if trigger.when is not None]
    has_no_condition = any(trigger.when is None and not trigger.needs_empty_input for trigger in errors)
    has_escapes = any(trigger.escapes for trigger in errors)
    spot = next(iter(proof.analysis.blind_spots), None)
    return RunsWhen(
        formula=formula,
        limits=limits,
        variables=formula.variables.union(space.dims, *(condition.variables for condition in conditions)),
        is_proved=proof.stands,
        is_of_target=proof.is_of_target,
        confirmed=proof.confirmed,
        has_other_errors=bool(space.dims) and not proof.stands and (has_no_condition or has_escapes),
        assumes_no_padding=any(trigger.padding_allowance for trigger in errors),
        blind_spot=spot,
        is_blinded_by_values=spot is not None and is_steered_by_values(graph, spot.node, space),
        disputed=next(iter(proof.disputed), None),
        was_to_fail=bool(proof.disputed) and proof.predict(proof.disputed[0]).outcome != "runs",
    )


def _unforeseen(proof: Proof, errors: Sequence[Trigger]) -> Condition:
    """Return the limits on sizes that running found, and the graph did not."""
    space = proof.space
    foreseen = {*proof.limits, *parts_of(proof.limits)}
    limits = []
    for trigger in errors:
        if trigger.rule and trigger.when is not None and not trigger.needs_empty_input:
            limits += [limit for limit in trigger.rule.limits if limit not in foreseen]
    if space.generation:  # that limit is a matter of the positions' values, and not of sizes
        limits = [limit for limit in limits if limit.demand != space.generation.limit]
    seen = joined(limits)
    return seen if seen.variables <= space.plain_names.keys() else TRUE


def is_steered_by_values(graph: Graph, node: str, space: Space) -> bool:
    """Whether the inputs' values reach the operands that tell a node what to do, such as a Reshape's target.

    The report can then say that values are why the analysis could not follow the node.
    """
    proto = graph.nodes[node]
    takes_only_data = has_any_trait(proto, "broadcasts", "joins", "multiplies matrices")
    if takes_only_data and not has_trait(proto, "takes divisor"):
        return False
    steering = proto.input[1:]  # the first operand is the data
    return not graph.descendants(space.ports, by_value=True).isdisjoint(steering)
