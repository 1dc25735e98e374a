"""Gathers what a server must be told about a model."""

from collections.abc import Sequence

from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.ops import has_trait, operator_of
from hypothesis_onnx.ops.values import AXES, SIZE
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, in_range
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.profiles import Serving, TensorSpec
from shapefuzz.profiling.batching import decide_batching
from shapefuzz.profiling.corners import Corners
from shapefuzz.profiling.measuring import Meter
from shapefuzz.reports.rules import formula_text
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search.oracle import Oracle


def plan_serving(meter: Meter, corners: Corners) -> Serving:
    """Return what a server must be told: the min, opt and max shapes, the ports, and whether it may batch."""
    oracle = meter.oracle
    space = oracle.space
    recipes = {"min": corners.least, "opt": corners.usual, "max": corners.greatest}
    inputs = tuple(_spec(port, port.shape or ()) for port in space.inputs)
    outputs = _output_specs(oracle, meter.outcomes[corners.usual])
    batching = decide_batching(meter, corners.greatest, [*inputs, *outputs])
    return Serving(
        sizes={corner: dict(recipe.sizes) for corner, recipe in recipes.items()},
        shapes={corner: space.shapes(recipe) for corner, recipe in recipes.items()},
        costs={corner: meter.measured[recipe] for corner, recipe in recipes.items()},
        max_limits=corners.limits,
        condition=_condition_in_between(oracle, corners),
        dynamic=tuple(port.name for port in space.inputs if port.dynamic_axes()),
        size_inputs=_size_inputs(oracle),
        inputs=inputs,
        outputs=outputs,
        max_batch=batching.max_batch,
        no_batching=batching.why_not,
        mixing_node=batching.mixing_node,
    )


def _condition_in_between(oracle: Oracle, corners: Corners) -> str | None:
    """What the sizes must obey besides lying between the min and the max, such as being multiples of 32."""
    space = oracle.space
    demands = [limit.condition for limit in oracle.proof.limits]
    demands += [space.free_condition(declaration.condition) for declaration in space.declarations_in_force]
    demands += [constraint.condition for constraint in space.constraints]
    condition = all_of(demand for demand in demands if not _goes_without_saying(demand, corners))
    return None if condition == TRUE else formula_text(condition, space)


def _goes_without_saying(demand: Condition, corners: Corners) -> bool:
    """Whether a demand is about one dim, and all its sizes from the min to the max meet it."""
    for label, least in corners.least.sizes.items():
        if demand.variables == {label}:
            between = in_range(variable(label), least, corners.greatest.sizes[label])
            return is_impossible(~demand, between, least=0)
    return False


def _spec(port: Port, dims: Sequence[object]) -> TensorSpec:
    if port.container != "tensor":
        return TensorSpec(port.name, port.type_name, None)
    return TensorSpec(port.name, port.type_name, tuple(dim if isinstance(dim, int) else None for dim in dims))


def _output_specs(oracle: Oracle, outcome: Outcome) -> tuple[TensorSpec, ...]:
    """Describe the outputs with the dims that ONNX Runtime infers, which may differ from those in the file.

    Triton refuses a config that disagrees with the runtime. For a runtime that infers none, the file's dims are taken.
    """
    variant = oracle.variant
    inferred = variant.runner.describe(variant.program()).get("inferred_shapes", {})
    specs = []
    for port in variant.outputs:
        dims = inferred.get(port.name, port.shape)
        if not dims:  # a scalar and a tensor of unknown rank look alike here, so a run must tell the rank
            dims = [None] * len(outcome.outputs[port.name].shape or ())
        specs.append(_spec(port, dims))
    return tuple(specs)


def _size_inputs(oracle: Oracle) -> tuple[str, ...]:
    """The inputs whose values, and not only whose shapes, decide the size of a tensor or a branch.

    A profile varies only shapes, so the report warns that other values of these inputs may cost more.
    """
    graph = oracle.variant.graph
    operands = _size_operands(graph)
    flags = set(oracle.space.flags.values())
    names = []
    for port in oracle.space.inputs:
        computed_from_it = graph.descendants([port.name], by_value=True)
        if port.name in flags or not computed_from_it.isdisjoint(operands):
            names.append(port.name)
    return tuple(names)


def _size_operands(graph: Graph) -> set[str]:
    """The tensors from which some node reads a size, such as the target of a Reshape."""
    operands = set()
    for node in graph.nodes.values():
        operator = operator_of(node)
        for position, name in enumerate(node.input):
            readers = operator.takes.get(position, ())
            is_scale = position > 0 and has_trait(node, "resamples")
            if SIZE in readers or AXES in readers or position == operator.size_operand or is_scale:
                operands.add(name)
    return operands
