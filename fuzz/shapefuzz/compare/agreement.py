"""How close a model must come to its reference, and the controls that may excuse a larger difference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, Graph
from hypothesis_onnx.model.signature import fed_ports
from hypothesis_onnx.ops import has_trait, nodes_with
from shapefuzz.compare.controls import NoiseBaseline, fed_operands, perturb
from shapefuzz.compare.float_copy import is_quantised
from shapefuzz.compare.references import Reference
from shapefuzz.compare.run import Run
from shapefuzz.compare.tolerance import Precision, Tolerance, largest_gap, precision_of, precision_of_dtypes
from shapefuzz.core.symptoms import OtherSide, Symptom
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.model.tracing import arrays_of
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

# Whether the two sides differ in an output on another feed. None if one of them gives no result there.
DiffersOn = Callable[[Feed], bool | None]

# Noise that is enough to break a tie in float32.
_TIE_BREAKER = 1e-3
# The rounding of each coarse float format. A difference must be several times what that causes in the inputs.
_ROUNDING = {Precision.FLOAT16: 1e-3, Precision.BFLOAT16: 8e-3}
_ROUNDING_MARGIN = 4
# Under quantisation a small probability can double and still be as good as it was.
_LEAST_PROBABILITY_GAP = 0.1
# So few values can be far off by chance.
_FEW_VALUES = 32
# Fixed scales suit one range of data, and nothing says which. These are the usual ones.
_CALIBRATION_RANGES = ((-2.0, 2.0), (0.0, 1.0), (-0.1, 0.1), (0.0, 255.0))
_DRAWS = 3


@dataclass(frozen=True, kw_only=True)
class Disagreement(Symptom):
    """What every symptom of a comparison holds."""

    other: OtherSide
    tolerance: Tolerance


def coarsest_precision(variant: Variant, reference: Reference, theirs: Outcome) -> Precision:
    """The coarsest number format on either side."""
    models = [variant.working, reference.working] if reference.working else [variant.working]
    if any(is_quantised(model.graph) for model in models):
        return Precision.QUANTISED
    return max(
        reference.precision(variant),
        precision_of_dtypes(value.dtype for value in theirs.outputs.values()),
        *(precision_of(model.element_types) for model in models),
    )


def excuse(
    run: Run, output: str, expected: Array, precision: Precision, tolerance: Tolerance, differs_on: DiffersOn
) -> NotChecked | None:
    """Return why a difference from the reference says nothing, or None if it is a fault.

    In turn, it may lie only in hidden positions, be no more than noise causes, follow from a choice such as an ArgMax
    that rounding tips, or be what a coarse number format loses.
    """
    variant, feed, got = run.variant, run.feed, run.outcome.outputs[output].data
    if _differs_only_where_hidden(run, expected, got, tolerance):
        return NotChecked(SkipReason.ONLY_HIDDEN_POSITIONS)
    error = tolerance.error(expected, got)
    if NoiseBaseline(variant, feed).explains(output, got, error, tolerance):
        return NotChecked(SkipReason.ILL_CONDITIONED)
    # With --rtol, the user asks how close the two really are, whatever their formats.
    is_coarse = precision is not Precision.FLOAT32 and run.criteria.stated.relative is None
    if choices := _choices_before(variant.graph, output):
        if is_coarse and not _operands_differ(run, choices[0], tolerance):
            return NotChecked(SkipReason.COARSE_CHOICE)
        if differs_on(perturb(feed, variant.semantics.signals, _TIE_BREAKER)) is False:
            return NotChecked(SkipReason.TIE)
    if not is_coarse or np.isinf(error):
        return None
    if precision not in _ROUNDING:  # it is quantised, or has 8-bit floats
        is_lost = _is_lost_to_quantisation(run, expected, got, differs_on)
        return NotChecked(SkipReason.QUANTISATION_LOSS) if is_lost else None
    rounded = NoiseBaseline(variant, feed, _ROUNDING[precision], _ROUNDING_MARGIN)
    return NotChecked(SkipReason.ILL_CONDITIONED) if rounded.explains(output, got, error, tolerance) else None


def _differs_only_where_hidden(run: Run, expected: Array, got: Array, tolerance: Tolerance) -> bool:
    """Whether a result with an entry for each position of each row agrees wherever a mask hides nothing.

    Nobody reads the results at padded positions, so a difference there is no fault.
    """
    if expected.shape != got.shape:
        return False
    for padding in run.variant.semantics.padded_axes:
        real_mark, _ = padding.marks[0]
        masks = [run.feed[name] for name in padding.masks if np.ndim(run.feed[name]) == 2]
        for mask in masks:
            for axis in range(1, got.ndim):
                # A decoder's mask also covers the cache, and its result only the last positions.
                real = mask[:, -got.shape[axis] :] == real_mark
                if real.shape != (got.shape[0], got.shape[axis]) or real.all() or not real.any():
                    continue
                if not tolerance.differ(np.moveaxis(expected, axis, 1)[real], np.moveaxis(got, axis, 1)[real]):
                    return True
    return False


def _choices_before(graph: Graph, output: str) -> list[onnx.NodeProto]:
    """The nodes on the way to an output that choose among computed floats. A choice among sizes or ids is exact.

    Rounding can tip such a choice, as in an ArgMax of two near values, and so change the output by any amount.
    """
    floats = [port.name for port in fed_ports(graph.model.graph) if port.is_float]
    floats += [node.output[0] for node in nodes_with(graph, "multiplies matrices")]
    computed, upstream = graph.descendants(floats, by_value=True), graph.ancestors([output])
    return [
        node
        for node in nodes_with(graph, "discontinuous")
        if _is_choice(node) and not computed.isdisjoint(node.input) and not upstream.isdisjoint(node.output)
    ]


def _is_choice(node: onnx.NodeProto) -> bool:
    """Whether a discontinuous node chooses among values, as an ArgMax does.

    Casts and quantisers are discontinuous too, but their steps are the coarse format itself.
    """
    return not has_trait(node, "casts") and not has_trait(node, "quantised")


def _operands_differ(run: Run, choice: onnx.NodeProto, tolerance: Tolerance) -> bool:
    """Whether the two sides differ even before a choice. That shows only where the reference has such values too.

    If they do, the difference cannot be excused as a choice that rounding has tipped.
    """
    variant, reference = run.variant, run.criteria.reference
    operands = [name for name in fed_operands(variant, choice) if name in variant.graph.producer]
    if reference is None or not operands or variant.graph.scope[choice.name]:
        return False
    before = run.on(variant.ending_at(operands))
    theirs = reference.run(before.variant, run.feed)
    if isinstance(theirs, NotChecked):
        return False
    got, expected = arrays_of(before.outcome.outputs), arrays_of(theirs.outputs)
    shared = [name for name in got.keys() & expected.keys() if got[name].shape == expected[name].shape]
    return any(tolerance.differ(expected[name], got[name]) for name in shared)


def _is_lost_to_quantisation(run: Run, expected: Array, got: Array, differs_on: DiffersOn) -> bool:
    """Whether a difference is no more than an honest quantised model may show.

    Quantisation loses much on some values. An output is wrong only if it is so on other values too.
    """
    are_probabilities = all(side.min() >= 0 and side.max() <= 1 for side in (expected, got))
    if are_probabilities and largest_gap(expected, got) < _LEAST_PROBABILITY_GAP:
        return True
    if not run.variant.semantics.data_ranges:  # there is nothing to draw again
        return got.size < _FEW_VALUES
    return any(differs_on(draw) is False for draw in _redrawn(run.variant, run.feed))


def _redrawn(variant: Variant, feed: Feed) -> Iterator[Feed]:
    """Yield feeds of the same shapes with other data, to see whether a difference shows only on some values."""
    random = np.random.default_rng(0)
    is_calibrated = bool(nodes_with(variant.working.graph, "rounds activations"))
    for floats in _CALIBRATION_RANGES if is_calibrated else _CALIBRATION_RANGES[:1] * _DRAWS:
        drawn = dict(feed)
        for name, ids in variant.semantics.data_ranges.items():
            low, high = (ids[0], ids[1] + 1) if ids else floats
            drawn[name] = np.asarray(random.uniform(low, high, feed[name].shape), feed[name].dtype)
        yield drawn
