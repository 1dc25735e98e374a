"""Runs a graph on symbolic sizes, in ONNX Runtime's order, and collects what each node demands of them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx

from hypothesis_onnx.model.graph import Graph, subgraphs
from hypothesis_onnx.shapes.capacities import Capacity
from hypothesis_onnx.shapes.cases import Case, demands_of, joined, try_cases
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, at_least
from hypothesis_onnx.shapes.edges import Threshold
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.guards import BlindSpot, Computed, Explanation, Guard, Reason, Route
from hypothesis_onnx.shapes.node import AlwaysFailsError, Marks, Node, SizeRule, UnsupportedError
from hypothesis_onnx.shapes.order import Orders
from hypothesis_onnx.shapes.shortening import shorten
from hypothesis_onnx.shapes.sizes import UNKNOWN, TooComplexError, has_unknown, variable
from hypothesis_onnx.shapes.stored_shapes import StoredShapes
from hypothesis_onnx.shapes.tensors import Tensor, UnknownError, stored

# The rule for a domain, an operator and an opset.
SizeRules = Callable[[str, str, int], SizeRule | None]

# Beyond this many, both sides of a branch are taken at once. Exports have up to four.
MOST_PATHS = 16
# In steps of reasoning (see Effort). The first is about a second's worth, and no export needs half of it.
EFFORT_FOR_GRAPH = 600_000
EFFORT_FOR_EACH_NODE = 100
MOST_EFFORT_AT_ONE_NODE = 150_000
# What a rule raises on a node that no runtime would load: an input or attribute missing, or of the wrong kind.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)


class Start(NamedTuple):
    """What a walk begins with: the graph's inputs, and what is taken for granted about their sizes."""

    inputs: Mapping[str, Tensor]
    # What always holds, and what holds for ordinary inputs: that no size is 0.
    always: Condition
    ordinary: Condition
    # The only results that are taken not to overflow. None stands for all of them.
    exact: frozenset[Capacity] | None = None


def interpret(graph: Graph, rules: SizeRules, start: Start) -> list[Route]:
    """Return one route for each way through the branches that sizes and flags decide."""
    program = Program(graph, rules, start)
    routes = []
    while program.waiting:
        routes.append(RouteWalk(program, program.waiting.pop()).route())
    return routes


class Program:
    """What all walks through one graph share: its rules and constants, the effort left, and the paths still waiting."""

    def __init__(self, graph: Graph, rules: SizeRules, start: Start) -> None:
        self.graph, self.rules, self.start = graph, rules, start
        self.opsets = {_domain(entry.domain): entry.version for entry in graph.model.opset_import}
        self.constants = {name: stored(tensor) for name, tensor in graph.tensors.items()}
        self.order = Orders()
        self.stored_shapes = StoredShapes(graph, start.inputs, self.order)
        self.facts = Facts().given(start.always)
        self.ordinary = Facts().given(start.ordinary)
        self.effort_left: float = EFFORT_FOR_GRAPH
        # For each path that is still to be walked, the way that it takes at each branch so far.
        self.waiting: list[tuple[bool, ...]] = [()]
        self.paths = 1


class RouteWalk:
    """Walks one path through the graph. At a new branch it goes one way, and leaves the other for a walk of its own.

    It is the `Walk` that rules see, and that protocol describes the public methods. `turns` are the ways to take at the
    first branches.
    """

    def __init__(self, program: Program, turns: tuple[bool, ...]) -> None:
        self.program, self.turns, self.taken = program, turns, 0
        self.tensors = program.constants | dict(program.start.inputs)
        self.path = TRUE
        # Where the subgraph that is being walked runs at all, as a loop's body does only for one trip or more.
        self.scope = TRUE
        self.facts = program.facts
        self.checks: list[Guard] = []
        self.blind_spots: list[BlindSpot] = []
        self.thresholds: list[Threshold] = []
        self.computed: list[Computed] = []
        # Whether a shape that the file states has stood in for a result. Every later guard is then a guess.
        self.has_guessed = False
        # Values that are unknown for a reason that is already among the blind spots.
        self.explained: set[str] = set()
        # Layers repeat. A node that has the inputs of an earlier one has its outputs, and demands nothing new.
        self.seen: dict[object, Sequence[Tensor]] = {}
        # Each tensor in its simplest terms, under the facts `current_for`.
        self.current: dict[Tensor, Tensor] = {}
        self.current_for = self.facts

    def route(self) -> Route:
        """Walk the graph to its end, or to a node that always fails, and return all that was found."""
        with contextlib.suppress(AlwaysFailsError):
            self._walk(self.program.graph.model.graph)
        self._check_stored_shapes()
        return Route(
            self.path,
            tuple(self.checks),
            tuple(self.blind_spots),
            self.tensors,
            tuple(self.thresholds),
            tuple(self.computed),
        )

    def _check_stored_shapes(self) -> None:
        """Add the blind spots and guards that come from false shapes in the file, which the runtime trusts."""
        self.facts.effort.left = MOST_EFFORT_AT_ONE_NODE
        try:
            self._note_false_shapes()
            self._guard_shared_buffers()
        except TooComplexError:
            self._note_blind(self.program.graph.model.graph.node[-1], Reason.TOO_COMPLEX, TRUE)

    def _note_false_shapes(self) -> None:
        """Note a blind spot for each way in which a stated shape may be false, at the first value that has it."""
        first_values: dict[Condition, str] = {}
        for name, agreement in reversed(list(self.program.stored_shapes.agreements(self.tensors))):
            first_values[agreement] = name
        for agreement, name in first_values.items():
            if agreement != TRUE:
                self._note_blind(self.program.graph.producer[name], Reason.STALE_SHAPE, ~agreement)

    def _guard_shared_buffers(self) -> None:
        """Add a guard for each value that the runtime may put in another's buffer, where it is not proved to fit.

        The runtime's plan for its buffers is only imitated, so each guard is a guess, and comes with a blind spot.
        """
        for fits, refusal in self.program.stored_shapes.shared_buffers(self.tensors):
            if has_unknown(fits) or self.facts.implies(fits):
                continue
            node = self.program.graph.producer[refusal.value].name
            explanations = (Explanation(fits, refusal),)
            self.checks.append(
                Guard(node, shorten(fits, self.facts), self.path, is_guess=True, explanations=explanations)
            )
            self.blind_spots.append(BlindSpot(node, Reason.STALE_SHAPE, self.path & ~fits))
            self.facts = self.facts.given(fits)

    def is_exact(self, capacity: Capacity) -> bool:
        exact = self.program.start.exact
        return exact is None or capacity in exact

    def neighbours(self, node: onnx.NodeProto) -> tuple[onnx.NodeProto | None, list[onnx.NodeProto]]:
        graph = self.program.graph
        return graph.producer.get(node.input[0]), [reader for reader, _ in graph.consumers.get(node.output[0], ())]

    def constant(self, name: str) -> Tensor | None:
        return self.program.constants.get(name)

    def branch(self, condition: Condition) -> bool | None:
        """Return whether the condition holds on this path. If both are possible, queue another path for the other way.

        Return None where no path can be opened: the data decide it, the subgraph runs only at some sizes, or there are
        too many paths.
        """
        if self.facts.refutes(condition) or self.facts.implies(condition):
            return not self.facts.refutes(condition)
        if has_unknown(condition) or self.scope != TRUE:
            return None
        if self.taken == len(self.turns):
            if self.program.paths == MOST_PATHS:
                return None
            self.program.paths += 1
            self.program.waiting.append((*self.turns, False))
            self.turns += (True,)
        turn = self.turns[self.taken]
        self.taken += 1
        condition = shorten(condition if turn else ~condition, self.facts)
        self.path &= condition
        self.facts = self.facts.given(condition)
        return turn

    def run(self, graph: onnx.GraphProto, inputs: Sequence[Tensor], where: Condition = TRUE) -> list[Tensor] | None:
        """Return the outputs of a subgraph that runs only `where` this holds, or None if it never gets through."""
        self.tensors.update(zip((value.name for value in graph.input), inputs, strict=False))
        if where == TRUE:
            return self._walk(graph)
        with self._within(where), contextlib.suppress(AlwaysFailsError):
            return None if self.facts.is_contradictory else self._walk(graph)
        return None

    def dry_run(self, graph: onnx.GraphProto, inputs: Sequence[Tensor], where: Condition) -> list[Tensor] | None:
        """Return a subgraph's outputs as `run` does, but keep none of its guards or blind spots."""
        checks, blind_spots, explained = list(self.checks), list(self.blind_spots), set(self.explained)
        try:
            # A condition that nothing can decide keeps the run from opening paths, and from adding to the facts.
            return self.run(graph, inputs, where & at_least(variable(f"{UNKNOWN}dry run"), 1))
        finally:
            self.checks, self.blind_spots, self.explained = checks, blind_spots, explained

    @contextlib.contextmanager
    def _within(self, where: Condition) -> Iterator[None]:
        """Take a condition for granted inside the block, and forget afterwards what was learnt under it."""
        outer = self.scope, self.facts, self.seen
        try:
            self.scope, self.facts, self.seen = self.scope & where, self.facts.given(where), {}
            yield
        finally:
            self.scope, self.facts, self.seen = outer

    def _walk(self, graph: onnx.GraphProto) -> list[Tensor]:
        """Visit each node of a graph, with a limit on the reasoning for each, and return the graph's outputs."""
        for node in self.program.order(graph):
            effort = self.facts.effort
            self.program.effort_left += EFFORT_FOR_EACH_NODE
            allowed = min(self.program.effort_left, MOST_EFFORT_AT_ONE_NODE)
            effort.left = allowed
            outputs = self._visit(node)
            if not subgraphs(node):  # the nodes of a subgraph have paid for themselves
                self.program.effort_left -= allowed - max(effort.left, 0)
            effort.left = MOST_EFFORT_AT_ONE_NODE
            self.tensors.update((name, tensor) for name, tensor in zip(node.output, outputs, strict=False) if name)
        return [self._read(value.name) for value in graph.output]

    def _read(self, name: str) -> Tensor:
        """Return a value in the simplest terms that the guards so far allow."""
        tensor = self.tensors.get(name, Tensor())
        if self.current_for is not self.facts:
            self.current, self.current_for = {}, self.facts
        current = self.current.get(tensor)
        if current is None:
            current = self.current[tensor] = tensor.mapped(self.facts.reduce)
        return current

    def _operands(self, node: onnx.NodeProto) -> tuple[Tensor | None, ...]:
        return tuple(self._read(name) if name else None for name in node.input)

    def _visit(self, node: onnx.NodeProto) -> Sequence[Tensor]:
        """Return a node's results by its rule. If it has none or that gives up, go on with stand-ins."""
        domain = _domain(node.domain)
        opset = self.program.opsets.get(domain, 1)
        if (rule := self.program.rules(domain, node.op_type, opset)) is None:
            return self._go_blind(node, Reason.UNKNOWN_OPERATOR)
        try:
            return self._apply(rule, node, opset)
        except UnknownError:
            return self._go_blind(node, Reason.DEPENDS_ON_DATA)
        except TooComplexError:
            return self._go_blind(node, Reason.TOO_COMPLEX)
        except UnsupportedError as error:
            return self._go_blind(node, Reason.RULE_FAILED, str(error))
        except _MALFORMED as error:
            return self._go_blind(node, Reason.RULE_FAILED, f"{type(error).__name__}: {error}")

    def _go_blind(self, node: onnx.NodeProto, reason: Reason, error: str = "") -> list[Tensor]:
        """Note that the node is not understood, and return stand-ins for its results from what the file states."""
        if reason is not Reason.DEPENDS_ON_DATA or self.explained.isdisjoint(node.input):
            self._note_blind(node, reason, TRUE, error)
        self.explained.update(node.output)
        # Where the data decide a size, or it is too complex, a stated size may be only the one seen at export.
        is_trusted = reason in (Reason.UNKNOWN_OPERATOR, Reason.RULE_FAILED)
        outputs = [self.program.stored_shapes.tensor(name, is_trusted) for name in node.output]
        self.has_guessed |= is_trusted and any(tensor.shape for tensor in outputs)
        return outputs

    def _note_blind(self, node: onnx.NodeProto, reason: Reason, where: Condition, error: str = "") -> None:
        """Note that the node may fail where this holds. Leaving out what the data decide only widens that spot."""
        known = [part for part in (self.path & self.scope & where).conjuncts if not has_unknown(part)]
        self.blind_spots.append(BlindSpot(node.name, reason, all_of(known), error))

    def _apply(self, rule: SizeRule, node: onnx.NodeProto, opset: int) -> Sequence[Tensor]:
        """Run a node's size rule, turn what it demands into guards, and return the node's results.

        The rule runs once for each case, which is one way to answer its questions about sizes, and the cases' results
        are merged. A node that repeats an earlier one gets that one's results, since its demands are facts by now.
        """
        inputs = self._operands(node)
        attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
        used_outputs = tuple(map(bool, node.output))
        key = (rule, node.op_type, attributes, inputs, used_outputs)
        # A size that the values decide is the same only for the very same operands, so its key has their names too.
        key_with_names = (key, *node.input)
        remembered = self.seen.get(key) or self.seen.get(key_with_names)
        if remembered is not None:
            return remembered

        cases = try_cases(rule, inputs, lambda answers: Node(node, opset, self.facts, self, answers))
        self._keep_cases(node, cases)
        outputs = self._merge(node, [case for case in cases if case.outputs is not None])
        if any(node.output[len(outputs) :]):
            raise ValueError("the node has more outputs than its operator")
        if not self.explained.isdisjoint(node.input):
            # An earlier blind spot accounts for an operand, and so for the results that are unknown in turn.
            self.explained.update(name for name, made in zip(node.output, outputs, strict=False) if made.shape is None)

        if _is_repeatable(node, cases):
            has_unknowns = any(case.node.unknowns for case in cases)
            self.seen[key_with_names if has_unknowns else key] = outputs
        return outputs

    def _keep_cases(self, node: onnx.NodeProto, cases: list[Case]) -> None:
        """Keep the notes of every case, make their demands into guards, and learn the limits of their unknown sizes."""
        for case in cases:
            self._keep_notes(node, case)
        explanations = tuple(explanation for case in cases for explanation in case.node.explanations)
        for marks, condition in demands_of(cases):
            self._check(node, marks, condition, explanations)
        for case in cases:  # only now, since the limits of unknown sizes take the demands for granted
            self.facts = self.facts.given(~case.condition | all_of(case.node.unknowns))

    def _keep_notes(self, node: onnx.NodeProto, case: Case) -> None:
        """Keep what a rule has noted besides its demands: thresholds, numbers that may overflow, and blind spots."""
        shape = case.results[0].shape if case.results else None
        if shape is not None:
            self.thresholds += [Threshold(node.name, excess, shape) for excess in case.node.excesses]
            self.computed += [Computed(node.name, capacity, shape) for capacity in case.node.capacities]
        for reason, where in case.node.blind_where:
            if self.explained.isdisjoint(node.input):
                self._note_blind(node, reason, where)
                if where == TRUE:
                    self.explained.update(node.output)

    def _check(
        self, node: onnx.NodeProto, marks: Marks, condition: Condition, explanations: tuple[Explanation, ...] = ()
    ) -> None:
        """Make a demand into guards, and take it for granted from here on."""
        condition = shorten(condition, self.facts)
        # What the inputs' sizes decide is kept apart from what values decide, so that it can go into the formula.
        by_sizes = all_of(part for part in condition.conjuncts if not has_unknown(part))
        by_values = all_of(filter(has_unknown, condition.conjuncts))
        for part in (by_sizes, by_values):
            if part == TRUE:
                continue
            demand = ~self.scope | part
            guard = Guard(node.name, demand, self.path, *marks, is_guess=self.has_guessed, explanations=explanations)
            if guard.depends_on_data:
                self._note_blind(node, Reason.DEPENDS_ON_DATA, ~part)
            elif marks.kind == "unsure" and not self.is_unusual(~part):
                self._note_blind(node, Reason.UNPREDICTABLE, ~part)
            self.checks.append(guard)
            self.facts = self.facts.given(part)
        if condition == FALSE:
            raise AlwaysFailsError

    def is_unusual(self, condition: Condition) -> bool:
        """Whether the condition is proved to hold only for an empty input, or for data that leave some tensor empty."""
        if self.program.ordinary.refutes(condition):  # quick, since it knows nothing else
            return True
        filled = [at_least(variable(name), 1) for name in sorted(condition.variables) if name.startswith(UNKNOWN)]
        return self.facts.given(self.program.start.ordinary).given(all_of(filled)).refutes(condition)

    def _merge(self, node: onnx.NodeProto, cases: list[Case]) -> Sequence[Tensor]:
        """Return one result for all cases. A case that differs and that only empty inputs reach is not followed."""
        if not cases:
            raise AlwaysFailsError
        if len(cases) == 1:
            return cases[0].results
        usual = [case for case in cases if not self.is_unusual(case.condition)] or cases[:1]
        for case in cases:
            if case not in usual and not case.agrees_with(usual[0]):
                self._check(node, Marks("unsure"), ~case.condition)
        merged = usual[0].results
        for index, case in enumerate(usual[1:], 1):
            if all(other.agrees_with(case) for other in usual[:index]):
                merged = case.results
                continue
            both = joined(case, merged)
            if both is not None:
                merged = both
                continue
            # The results differ in rank, so the case gets a path of its own.
            turn = self.branch(case.condition)
            if turn is None:
                raise UnknownError
            if turn:
                return case.results
        return merged


def _is_repeatable(node: onnx.NodeProto, cases: list[Case]) -> bool:
    """Whether a later node with the same attributes and operands may take this one's results without running its rule.

    It may not if it needs a blind spot of its own, or if the results depend on a subgraph or on neighbouring nodes.
    """
    if subgraphs(node):
        return False
    return not any(case.node.blind_where or case.node.has_looked_around for case in cases)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
