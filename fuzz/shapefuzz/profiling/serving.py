"""The least, the usual and the greatest shapes for a server, and whether it may batch requests."""

import dataclasses

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import DimKind
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.shapes.conditions import all_of, at_most
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.profiles import Serving, TensorSpec
from shapefuzz.profiling.limits import Line
from shapefuzz.profiling.measuring import Meter
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.probe import valid_input

_USUAL: dict[DimKind, int] = {"batch": 1, "items": 2, "side": 224, "cache": 128, "length": 128, "samples": 16000}
# With no range from the user, a dim may be this many times its usual size, and a batch this large.
_ROOM, _MOST_BATCH = 4, 256
# A loop that was unrolled for two samples shows only in a third.
_MIXED_BATCHES = (2, 3, 5)
_MIXING = "batch_mixing"


def usual_input(oracle: Oracle, meter: Meter) -> Recipe:
    """The sizes that people mostly use, as far as they run within the limits."""
    space, base = oracle.space, oracle.bases[0]
    like = space.resized(base, {label: _USUAL[dim.kind] for label, dim in space.dims.items()})
    usual = oracle.proof.nearest(like)
    usual = usual if usual == like else valid_input(oracle.proof, like, oracle.variant)
    is_light = usual and meter.footprint.peak(usual) <= meter.settings.memory
    return usual if usual and is_light and not meter.obstacle(usual) else base


def serving(oracle: Oracle, meter: Meter, usual: Recipe) -> Serving:
    space = oracle.space
    corners = {"min": _least(meter, usual), "opt": usual, "max": _greatest(meter, usual)}
    shapes = {corner: space.shapes(recipe) for corner, recipe in corners.items()}
    returned = meter.outcomes[usual].outputs

    def spec(port: Port, shape: tuple[int | None, ...]) -> TensorSpec:
        return TensorSpec(port.name, port.type_name, shape if port.container == "tensor" else None)

    def fixed(port: Port) -> tuple[int | None, ...]:
        declared = (None,) * len(returned[port.name].shape or ()) if port.shape is None else port.shape
        return tuple(size if isinstance(size, int) else None for size in declared)

    plan = Serving(
        shapes,
        tuple(port.name for port in space.inputs if port.dynamic_axes()),
        tuple(space.flags.values()),
        None,
        tuple(spec(port, fixed(port)) for port in space.inputs),
        tuple(spec(port, fixed(port)) for port in oracle.variant.outputs),
        0,
        None,
    )
    return _with_batching(plan, oracle, meter, corners["max"])


def _least(meter: Meter, usual: Recipe) -> Recipe:
    space = meter.space
    lows = {label: int(dim.kind != "cache") for label, dim in space.dims.items()}
    below = all_of(at_most(variable(label), size) for label, size in usual.sizes.items())
    for wanted in (lows, dict.fromkeys(lows, 1)):
        least = space.nearest(usual.resized(wanted), meter.proof.runs & below, wanted)
        if least and not meter.obstacle(least):
            return least
    return usual


def _greatest(meter: Meter, usual: Recipe) -> Recipe:
    """Each other dim grows as far as it should fit, and the batch then takes the memory that is left."""
    space, greatest = meter.space, usual

    def most(label: str, otherwise: int) -> int:
        return space.dims[label].sizes.high or max(otherwise, usual.sizes[label])

    for label in (label for label in space.dims if label != space.batch):
        size = usual.sizes[label]
        line = Line(meter, greatest, label, most(label, _ROOM * size))
        guess = line.last_where(line.should_fit, size, most(label, _ROOM * size))
        greatest = guess if guess and not meter.obstacle(guess) else line.reach().largest
    if space.batch and space.batch in space.dims:
        return Line(meter, greatest, space.batch, most(space.batch, _MOST_BATCH)).reach().largest
    return greatest


def _with_batching(plan: Serving, oracle: Oracle, meter: Meter, greatest: Recipe) -> Serving:
    """A server joins requests along the first axis, in any number up to the greatest, and splits the outputs there."""
    space, label = oracle.space, oracle.space.batch
    if label is None or label not in space.dims:
        return dataclasses.replace(plan, no_batching="no batch")
    base, most = oracle.bases[0], greatest.sizes[label]
    batches = [base.resized({label: size}) for size in range(1, min(max(2, most), _MOST_BATCH) + 1)]
    if any(oracle.proof.broken_by(recipe) or not space.admits(recipe) for recipe in batches):
        return dataclasses.replace(plan, no_batching="some sizes")
    if most < 2:
        ran = meter.outcomes.get(greatest.resized({label: 2}))
        is_broken = ran and ran.status not in ("ok", "out_of_memory", "hang")
        return dataclasses.replace(plan, no_batching="some sizes" if is_broken else "no room")
    tried = [batches[size - 1] for size in _MIXED_BATCHES if size <= most]
    tried += [tried[-1].refilled({name: "uneven"}) for name, role in space.roles.items() if "uneven" in role.usual][:1]
    results = [oracle.examine(recipe, [_MIXING]) for recipe in tried]
    if mixing := [seen for result in results for seen in result.symptoms if seen.kind == _MIXING]:
        node = mixing[0].node and oracle.variant.working.user_name(mixing[0].node)
        return dataclasses.replace(plan, no_batching="mixes", mixing_node=node)
    if not all(result.ran for result in results):
        return dataclasses.replace(plan, no_batching="some sizes")
    runs = [(recipe.sizes[label], oracle.variant.run(space.feed(recipe)).outputs) for recipe in (batches[0], tried[-1])]
    runs += [(recipe.sizes[label], outcome.outputs) for recipe, outcome in meter.outcomes.items()]
    is_first = all((value.shape or ())[:1] == (size,) for size, outputs in runs for value in outputs.values())
    is_declared = all((spec.shape or ())[:1] == (None,) for spec in (*plan.inputs, *plan.outputs))
    if not (is_first and is_declared and space.batch_axes == {port.name: 0 for port in space.inputs}):
        return dataclasses.replace(plan, no_batching="not first")
    if not all(result.clears(_MIXING) for result in results):
        return dataclasses.replace(plan, no_batching="unchecked")
    return dataclasses.replace(plan, max_batch=most)
