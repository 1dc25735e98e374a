"""Tries a rule once for each way in which its questions can be answered, and joins the results."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hypothesis_onnx.shapes.conditions import Condition, all_of, choose
from hypothesis_onnx.shapes.node import AlwaysFailsError, Marks, Node, SizeRule, same_shape
from hypothesis_onnx.shapes.sizes import Expr, TooComplexError
from hypothesis_onnx.shapes.tensors import Tensor, mixed_origin

# A Reshape to six sizes that may each be 0 has this many.
MOST_CASES = 64


@dataclass(frozen=True, eq=False)
class Case:
    """One try of a rule. Its node holds the answers that the try got, and what the rule demanded under them."""

    node: Node
    # None if the kernel always fails in this case.
    outputs: tuple[Tensor, ...] | None

    @property
    def condition(self) -> Condition:
        return all_of(self.node.decisions)

    @property
    def results(self) -> tuple[Tensor, ...]:
        return self.outputs or ()

    def agrees_with(self, other: "Case") -> bool:
        """Whether the other's results are right in this case too."""
        return all(map(self._is_same, self.results, other.results))

    def _is_same(self, ours: Tensor, theirs: Tensor) -> bool:
        """Whether all that `theirs` says of a result is proved of `ours`, under this case's facts.

        If so, the other case's result can stand for this case too.
        """
        if ours == theirs:
            return True
        if ours.shape is None or theirs.shape is None or not self.node.knows(same_shape(ours.shape, theirs.shape)):
            return False
        # Their shape is right. If they also know elements, those must be right too, unless there are none.
        says_more = theirs.like() != theirs and not self.node.knows(ours.is_empty)
        return not says_more or dataclasses.replace(theirs.mapped(self.node.reduce), shape=ours.shape) == ours


def try_cases(rule: SizeRule, inputs: Sequence[Tensor | None], start: Callable[[Sequence[bool]], Node]) -> list[Case]:
    """Run the rule once for each combination of answers to its `decide` calls, and return every try.

    `start` makes a fresh node that gives the listed answers first.
    """
    cases: list[Case] = []
    waiting: list[list[bool]] = [[]]
    while waiting:
        if len(cases) == MOST_CASES:
            raise TooComplexError("the node has too many cases")
        answers = waiting.pop()
        node = start(answers)
        try:
            result = rule(node, *inputs)
            outputs = (result,) if isinstance(result, Tensor) else result
            cases.append(Case(node, tuple(tensor.mapped(node.reduce) for tensor in outputs)))
        except AlwaysFailsError:
            cases.append(Case(node, None))
        # Each new question was answered with False. Another try answers it with True.
        waiting += [[*node.answers[:index], True] for index in range(len(answers), len(node.answers))]
    return cases


def demands_of(cases: Sequence[Case]) -> Iterator[tuple[Marks, Condition]]:
    """Yield what all cases demand. Each case keeps its own order, and neighbours with the same marks are joined.

    The order matters because the first demand that an input breaks decides whether it raises, crashes or is not
    predicted.
    """
    queues = [list(case.node.demands) for case in cases if case.node.demands]
    while queues:
        marks, _ = queues[0][0]
        parts = []
        for queue in queues:
            while queue and queue[0][0] == marks:
                _, demand = queue.pop(0)
                parts.append(demand)
        yield marks, all_of(parts)
        queues = [queue for queue in queues if queue]


def joined(case: Case, others: Sequence[Tensor]) -> tuple[Tensor, ...] | None:
    """Return results that are the case's own where it holds, and the others elsewhere. None if their ranks differ."""
    found = [either(case.condition, *pair) for pair in zip(case.results, others, strict=True)]
    return None if any(tensor.shape is None for tensor in found) else tuple(found)


def either(test: Condition, then: Tensor, otherwise: Tensor) -> Tensor:
    """Return a tensor that is the first where the test holds, and the second elsewhere."""
    if then == otherwise:
        return then
    is_plain = then.length is None and otherwise.length is None and then.is_present == otherwise.is_present
    if not is_plain or then.shape is None or otherwise.shape is None or then.rank != otherwise.rank:
        return Tensor(None, then.element_type)
    shape = tuple(choose(test, *pair) for pair in zip(then.shape, otherwise.shape, strict=True))
    result = Tensor(shape, then.element_type, origin=mixed_origin([then, otherwise]))
    if then.shape == otherwise.shape and then.contents and otherwise.contents:
        pairs = zip(then.contents, otherwise.contents, strict=True)
        contents = (
            choose(test, a, b) if isinstance(a, int | Expr) and isinstance(b, int | Expr) else None for a, b in pairs
        )
        return dataclasses.replace(result, contents=tuple(contents))
    if isinstance(then.pattern, int | Expr) and isinstance(otherwise.pattern, int | Expr):
        return result.following(shape, choose(test, then.pattern, otherwise.pattern))
    return result
