"""Does each output have the rank and the dims that the model declares?"""

import dataclasses

from hypothesis_onnx.ops import carried_output, has_trait
from shapefuzz.checks.check import Check, Seen
from shapefuzz.compare.run import Criteria, Run
from shapefuzz.core.symptoms import Misdeclared, Shape, Symptom
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.declared_shapes import named_sizes, names_in, promised_sizes
from shapefuzz.model.tracing import Tracer, walk_back
from shapefuzz.model.variant import Variant


def rules_out(variant: Variant, criteria: Criteria) -> NotChecked | None:
    return NotChecked(SkipReason.NO_DECLARED_SHAPE) if all(port.shape is None for port in variant.outputs) else None


def detect(run: Run) -> Seen:
    """Yield a symptom for each output of another rank than declared, and for each axis of another size."""
    sizes = named_sizes(run.variant.inputs, run.feed)
    for port in run.variant.outputs:
        value = run.outcome.outputs.get(port.name)
        if port.shape is None or port.container != "tensor" or value is None or value.shape is None:
            continue
        name, declared, shape = port.name, port.shape, value.shape
        if len(shape) != len(declared):
            # Several exporters write an empty shape where they mean an unknown one.
            warning = None if declared else WarningReason(Because.DECLARED_SCALAR)
            yield Misdeclared(output=name, declared=declared, shape=shape, warning=warning)
            continue
        for axis, dim in enumerate(declared):
            expected = tuple(promised_sizes(dim, sizes))
            if expected and shape[axis] not in expected:
                if max(expected) < shape[axis] and _is_preallocated_cache(run, name, shape):
                    continue
                warning = WarningReason(Because.STALE_NUMBER) if isinstance(dim, int) else None
                yield Misdeclared(
                    output=name, declared=declared, shape=shape, axis=axis, expected=expected, warning=warning
                )


def _is_preallocated_cache(run: Run, output: str, shape: Shape) -> bool:
    """Whether an output is a cache that has the very shape in which it was fed.

    A fused attention returns a cache that had room to spare at its full size, and not at the length in use.
    """
    node = run.variant.graph.producer.get(output)
    if node is None or not has_trait(node, "attends"):
        return False
    pasts = [name for position, name in enumerate(node.input) if carried_output(node, position) == output]
    return any(name in run.feed and run.feed[name].shape == shape for name in pasts)


def locate(run: Run, symptom: Misdeclared) -> list[Symptom]:
    """Return the symptom with the first node on the way to the output that gives its wrong shape.

    The list is empty if the output is a constant, or if the declaration is meant for another branch.
    """
    variant = run.variant
    if symptom.output not in variant.fed_values or _names_an_unread_input(variant, symptom):
        return []
    trace = Tracer(variant, [symptom.output], only_fed=True)(run.feed) or {}
    wrong = trace.get(symptom.output)

    def has_the_wrong_shape(name: str) -> bool:
        return wrong is not None and name in trace and trace[name].shape == wrong.shape

    node = walk_back(variant, symptom.output, has_the_wrong_shape)
    return [dataclasses.replace(symptom, node=node.name if node else None)]


def _names_an_unread_input(variant: Variant, symptom: Misdeclared) -> bool:
    """Whether the declared dim belongs to an input that the branch which was taken never reads.

    In a merged model, such a declaration holds only for the other branch.
    """
    declared = symptom.dim
    if not isinstance(declared, str) or "If" not in variant.working.graph.ops:
        return False
    upstream = variant.graph.ancestors([symptom.output])
    read = {name for port in variant.inputs if port.name in upstream for _, name in port.dynamic_axes()}
    return declared not in read and not read.issuperset(names_in(declared))


CHECK = Check(Misdeclared.kind, detect, locate, rules_out, has_one_place=True)
