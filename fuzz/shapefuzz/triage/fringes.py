"""A float that grows with a size overflows at one node, and a little sooner at each later node that scales it up.

Those are one fault. The later nodes are its fringe, where the values decide whether a size fails.
"""

import dataclasses
import math

from hypothesis_onnx.inputs.sizes import SizeSet
from shapefuzz.core.faults import Fault
from shapefuzz.core.symptoms import Symptom
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Results, showing

# The fringe reaches down to this share of the size at which the first node overflows.
_FRINGE_START = 7 / 8


def is_fringe_of(fault: Fault, symptom: Symptom, oracle: Oracle, results: Results) -> bool:
    """Return whether a symptom showed only just below the sizes of a fault, at a node behind that fault's."""
    first, graph = fault.symptom, oracle.variant.graph
    when = fault.trigger.when
    both_overflow = first.kind == symptom.kind == "nonfinite"
    if not both_overflow or fault.warning or first.node is None or symptom.node is None:
        return False
    if when is None or len(when.variables) != 1:  # "just below" needs a limit on one dim
        return False
    is_behind = not graph.ancestors(graph.nodes[symptom.node].input).isdisjoint(graph.nodes[first.node].output)
    if not is_behind:
        return False
    (label,) = when.variables
    sizes = [recipe.sizes.get(label, 0) for recipe in showing(results, symptom.identity)]
    return bool(sizes) and all(when.holds({label: math.floor(size / _FRINGE_START)}) for size in sizes)


def clear_of_fringe(fault: Fault) -> Fault:
    """Return the fault with sizes to accept that end below its fringe."""
    accept = fault.trigger.accept
    if accept is None:
        return fault
    dims = {}
    for label, sizes in accept.dims.items():
        edge = fault.failing.sizes[label]
        dims[label] = sizes.intersection(SizeSet.of(0, math.floor(edge * _FRINGE_START))) or sizes
    return dataclasses.replace(fault, trigger=dataclasses.replace(fault.trigger, accept=accept._replace(dims=dims)))
