"""The shapes along the graph under a failing input, beside those under its nearest passing one."""

from collections.abc import Iterator

import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import reads
from shapefuzz.core.repairs import Suggestion
from shapefuzz.core.symptoms import Shape
from shapefuzz.model.tracing import Trace, Tracer, surface
from shapefuzz.triage.evidence import Evidence


class Contrast:
    def __init__(self, evidence: Evidence, node: str, suggestion: Suggestion | None, is_periodic: bool) -> None:
        self.evidence = evidence
        self.suggestion = suggestion
        self.is_periodic = is_periodic
        self.variant = surface(evidence.variant, node)
        self.graph = self.variant.graph
        self.node = self.graph.nodes.get(node) or evidence.variant.graph.nodes[node]
        ends = reads(self.node) if evidence.symptom.STOPS_A_TRACE else list(self.node.output)
        # The node itself refused its inputs.
        self.raised = evidence.symptom.STOPS_A_TRACE and evidence.symptom.kind not in ("hang", "out_of_memory", "crash")
        self._upstream = self.graph.ancestors([*ends, *self.node.output])
        self._tracer = Tracer(self.variant, ends)
        self.bad, self.good = self._trace(evidence.failing), self._trace(evidence.passing)

    def _trace(self, feed: Feed | None) -> Trace:
        return (feed is not None and self._tracer(feed)) or {}

    def is_fed(self, value: str) -> bool:
        return value in self.variant.fed_values

    def shape(self, value: str, trace: Trace | None = None) -> Shape | None:
        """Under the failing input, unless another trace is given."""
        if value in self.graph.tensors:
            return tuple(self.graph.tensors[value].dims)
        seen = (self.bad if trace is None else trace).get(value)
        return seen.shape if seen else None

    def numbers(self, value: str, trace: Trace | None = None) -> list[int] | None:
        """The contents of a tensor of a few whole numbers."""
        seen = (self.bad if trace is None else trace).get(value)
        data = seen.data if seen and seen.shape is not None else self.graph.constant(value)
        return data.ravel().tolist() if data is not None and data.dtype.kind in "iu" else None

    def upstream(self, *ops: str) -> Iterator[onnx.NodeProto]:
        """The node itself and those that it depends on, the nearest first."""
        for node in reversed(self.variant.model.graph.node):
            if (not ops or node.op_type in ops) and not self._upstream.isdisjoint(node.output):
                yield node
