"""Follows an axis along each path through the graph, and joins what the paths show.

A row is all that belongs to one index along the followed axis, usually one sample of the batch. A Reshape "cuts" the
rows if no single axis of its result holds them, and otherwise keeps them "whole".
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from hypothesis_onnx.analysis import Analysis, Path, Reason
from hypothesis_onnx.axes.arithmetic import Arithmetic
from hypothesis_onnx.axes.flow import AxisFlow, Fate, How, Place, Suspect
from hypothesis_onnx.axes.values import Cause, Cut, Kind, Value, history
from hypothesis_onnx.axes.walk import EFFORT_FOR_GRAPH, GIVING_UP, PathWalk
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_least, equal
from hypothesis_onnx.shapes.facts import Effort, Facts, lower_limits
from hypothesis_onnx.shapes.simplify import simplify
from hypothesis_onnx.shapes.sizes import Size, substitute, variables
from hypothesis_onnx.shapes.tensors import Tensor

# Each round assumes that the Reshapes found so far keep the rows whole, and so sees those behind them.
# A Swin needs one for each stage.
MOST_ROUNDS = 6
# At a blind spot of these kinds, a result may not have the shape that the analysis gives it.
_SHAPE_IN_DOUBT = (Reason.UNKNOWN_OPERATOR, Reason.RULE_FAILED, Reason.UNPREDICTABLE, Reason.STALE_SHAPE)


def follow_axis(
    graph: Graph, analysis: Analysis, axes: Mapping[str, int], dim: Size, resolve: Callable[[Size], Size]
) -> AxisFlow:
    """Find what becomes of the rows along one dynamic axis. Never raises.

    `axes` gives the position of the axis in each input that has it, and `dim` is its size. `resolve` rewrites a size in
    terms of the free dims.
    """
    try:
        return _Follower(graph, analysis, axes, dim, resolve).flow()
    except GIVING_UP:
        return _nothing_known(graph)


def _facts(condition: Condition) -> Facts:
    return Facts(Effort(EFFORT_FOR_GRAPH)).given(condition)


def _nothing_known(graph: Graph) -> AxisFlow:
    """Return a flow that proves nothing, and names the first node as the one at which the proof ends."""
    fates = {port.name: Fate.UNKNOWN for port in graph.model.graph.output}
    first_node = tuple(graph.nodes)[:1]
    return AxisFlow(is_independent=False, suspects=(), unfollowed=first_node, places={}, outputs=fates, whole_rows=TRUE)


@dataclass(frozen=True)
class _Route:
    """One path through the graph's branches."""

    tensors: Mapping[str, Tensor]
    # The sizes and flags that select it.
    condition: Condition
    # What holds wherever it runs, in terms of the free dims.
    runs: Condition
    # The nodes whose results may not have the shapes that the analysis gives them.
    unsure: frozenset[str]


@dataclass(frozen=True)
class _Round:
    """What one walk along one path shows."""

    places: dict[str, Place]
    fates: dict[str, Fate]
    outputs: dict[str, Value]
    # All that reach an output.
    causes: list[Cause]
    has_namesake: bool

    @property
    def cuts(self) -> list[Cut]:
        return list(dict.fromkeys(cause.cut for cause in self.causes if cause.cut))


class _Follower:
    """Walks every path on which there can be rows, and joins the results into one AxisFlow."""

    def __init__(
        self, graph: Graph, analysis: Analysis, axes: Mapping[str, int], dim: Size, resolve: Callable[[Size], Size]
    ) -> None:
        self.graph, self.axes, self.dim, self.resolve = graph, axes, resolve(dim), resolve
        routes = [self._route(analysis, path) for path in analysis.paths]
        self.routes = [route for route in routes if route]
        # With a branch for some numbers of rows, a row's result depends on their number.
        tested = {name for route in self.routes for name in route.condition.mapped(resolve).variables}
        self.branches_on_dim = len(self.routes) > 1 and not tested.isdisjoint(variables(self.dim))
        self.least = analysis.paths[0].least

    def _route(self, analysis: Analysis, path: Path) -> _Route | None:
        """Return what a walk must know of a path, or None if the path runs for no number of rows from 1 on."""
        selected = all_of([path.always, path.condition]).mapped(self.resolve) & at_least(self.dim, 1)
        ordinary = selected & lower_limits(path.least)
        if _facts(ordinary).is_contradictory:
            # The formula says nothing of a branch that is taken for an empty cache.
            ordinary = selected
            runs = selected & all_of(path.demands).mapped(self.resolve)
        else:
            runs = ordinary & path.formula.mapped(self.resolve)
        if _facts(runs).is_contradictory:
            return None
        facts = _facts(ordinary)
        blind = {spot.node for spot in analysis.blind_spots}
        spots = [spot for spot in path.blind_spots if spot.node in blind and spot.reason in _SHAPE_IN_DOUBT]
        unsure = frozenset(spot.node for spot in spots if not facts.refutes(spot.where.mapped(self.resolve)))
        return _Route(path.tensors, path.condition, runs, unsure)

    def flow(self) -> AxisFlow:
        """Walk each path and join the results. Rows are proved independent only if no path leaves any doubt."""
        if not self.routes:
            return _nothing_known(self.graph)
        # A first round assumes nothing, and finds the suspects. A last one also sees behind the Reshapes that cut.
        firsts = [self._walk(route, TRUE) for route in self.routes]
        wholes, lasts = zip(*map(self._whole_rows, self.routes, firsts), strict=True)
        causes = [cause for first in firsts for cause in first.causes]
        unfollowed = {cause.unfollowed for cause in causes if cause.unfollowed} | self._unsure_nodes()
        fates = {name: _joined_fate({last.fates[name] for last in lasts}) for name in firsts[0].fates}
        has_each_row_once = all(fate in (Fate.KEEPS, Fate.FOLDS, Fate.UNRELATED) for fate in fates.values())
        is_in_doubt = bool(causes or unfollowed or self.branches_on_dim) or any(first.has_namesake for first in firsts)
        return AxisFlow(
            is_independent=has_each_row_once and not is_in_doubt,
            suspects=self._suspects(firsts),
            unfollowed=self._in_graph_order(unfollowed),
            places=_joined_places([last.places for last in lasts]),
            outputs=fates,
            whole_rows=self._joined_condition(wholes),
            groupings=tuple(cut.grouping for first in firsts for cut in first.cuts if cut.grouping),
        )

    def _unsure_nodes(self) -> set[str]:
        """Return the nodes that an output needs and whose results have shapes in doubt.

        They end the proof even where only the shape of their result is read.
        """
        unsure = {name for route in self.routes for name in route.unsure}
        needed = self.graph.ancestors(port.name for port in self.graph.model.graph.output) if unsure else set()
        return {name for name in unsure if not needed.isdisjoint(self.graph.nodes[name].output)}

    def _walk(self, route: _Route, assumed: Condition) -> _Round:
        """Apply the axis rules along one path, for the sizes at which it runs and `assumed` holds."""
        runs = route.runs & assumed
        sizes = Arithmetic(_facts(runs), self.dim, self.resolve, runs)
        walk = PathWalk(self.graph, route.tensors, sizes, route.unsure, self.branches_on_dim, route.condition)
        names = [port.name for port in self.graph.model.graph.output]
        outputs = {name: self._as_output(name, value) for name, value in zip(names, walk.start(self.axes), strict=True)}
        sizes.facts.effort.left = EFFORT_FOR_GRAPH
        return _Round(
            places={name: value.place for name, value in walk.values.items() if value.place},
            fates={name: _fate_of_output(name, value, walk) for name, value in outputs.items()},
            outputs=outputs,
            causes=list(history(value.cause for value in outputs.values())),
            has_namesake=sizes.has_namesake,
        )

    def _as_output(self, name: str, value: Value) -> Value:
        """Return an output's value, with a cause added if it depends on the number of rows or on their places.

        Both are harmless on the way to a shape or an index, but not in an output.
        """
        node = self.graph.producer[name].name if name in self.graph.producer else name
        if value.by_place and value.reads_rows and len(value.counts) == 1 and not value.is_mixed:
            return value.caused_by(Cause(suspect=Suspect(node, How.BY_PLACE, when=at_least(self.dim, 2))))
        if value.by_place or value.kind is Kind.SIZED:
            return value.caused_by(Cause(unfollowed=node))
        return value

    def _whole_rows(self, route: _Route, first: _Round) -> tuple[Condition, _Round]:
        """The sizes at which this path keeps the rows whole, and what becomes of them at those sizes.

        A walk loses the rows at a Reshape that cuts them. So the path is walked again, on the assumption that the
        Reshapes found so far keep them whole, until no new one turns up.
        """
        cuts: list[Cut] = []
        last = first
        for _ in range(MOST_ROUNDS):
            if not last.cuts:
                break
            cuts += last.cuts
            assumed = all_of(cut.whole for cut in cuts)
            if _facts(route.runs).refutes(assumed):
                break
            last = self._walk(route, assumed)
        if not cuts:
            return TRUE, first

        harmful = [cut for cut in cuts if not cut.grouping]
        whole = FALSE if last.cuts else all_of([*(cut.whole for cut in harmful), *_one_row_per_sample(first, last)])
        if all(cut.spares_one_row for cut in first.cuts):
            whole |= equal(self.dim, 1)
        fates = {name: last.fates[name] if fate is Fate.UNKNOWN else fate for name, fate in first.fates.items()}
        return whole, replace(first, places=last.places | first.places, fates=fates)

    def _joined_condition(self, wholes: Sequence[Condition]) -> Condition:
        """Join one condition for each path into one for the graph: some path is taken, and its condition holds."""
        if all(whole == TRUE for whole in wholes):
            return TRUE
        by_path = [self._selects(route) & whole for route, whole in zip(self.routes, wholes, strict=True)]
        return self._shortened(any_of(by_path))

    def _shortened(self, condition: Condition) -> Condition:
        """The condition in a short form, which agrees with it wherever the graph runs."""
        runs = self.routes[0].runs if len(self.routes) == 1 else TRUE
        return simplify(condition, runs, self.least)

    def _selects(self, route: _Route) -> Condition:
        """Return the condition under which this path is taken, in terms of the free dims."""
        return route.condition.mapped(self.resolve) if len(self.routes) > 1 else TRUE

    def _suspects(self, rounds: Sequence[_Round]) -> tuple[Suspect, ...]:
        """Merge the suspects of all paths into one for each node, which may mix wherever it may on any path."""
        found: dict[str, Suspect] = {}
        whens: dict[str, list[Condition]] = defaultdict(list)
        for route, each in zip(self.routes, rounds, strict=True):
            for suspect in (cause.suspect for cause in each.causes if cause.suspect):
                found.setdefault(suspect.node, suspect)
                whens[suspect.node].append(self._selects(route) & suspect.when)
        joined = {name: any_of(parts) for name, parts in whens.items()}
        shortened = {when: self._shortened(when) for when in set(joined.values())}
        return tuple(replace(found[name], when=shortened[joined[name]]) for name in self._in_graph_order(set(found)))

    def _in_graph_order(self, names: set[str]) -> tuple[str, ...]:
        return tuple(name for name in self.graph.nodes if name in names)


def _one_row_per_sample(first: _Round, last: _Round) -> list[Condition]:
    """Return the conditions under which each output behind a cut has the rows on an axis of their own.

    An output with several rows for one sample is as wrong there as one that mixes.
    """
    conditions = []
    for name, value in last.outputs.items():
        cause = first.outputs[name].cause
        if value.place and cause and cause.is_cut:
            conditions.append(equal(value.place.outer, 1) & equal(value.place.inner, 1))
    return conditions


def _fate_of_output(name: str, value: Value, walk: PathWalk) -> Fate:
    """Return what has become of the followed axis in one output."""
    if value.kind is Kind.FREE:
        return Fate.UNRELATED
    if value.place:
        return Fate.KEEPS if value.place.is_own_axis else Fate.FOLDS
    tensor, sizes = walk.tensors.get(name), walk.sizes
    if value.cause is None or value.cause.is_doubted or value.cause.is_cut or tensor is None or tensor.shape is None:
        return Fate.UNKNOWN
    if not any(map(sizes.is_related, sizes.shape(tensor.shape))):
        return Fate.DROPS
    # It has the rows twice if its number of elements grows with their square.
    count = sizes.normal(tensor.count)
    for_one_row = substitute(count, dict.fromkeys(variables(sizes.dim), 1))
    return Fate.TWICE if count == for_one_row * sizes.dim * sizes.dim else Fate.UNKNOWN


def _joined_fate(fates: set[Fate]) -> Fate:
    """Return the fate on which all paths agree, or UNKNOWN.

    A path on which the output is unrelated to the rows gives way to the others, since a branch may return a constant
    for an output that it does not compute.
    """
    related = fates - {Fate.UNRELATED} or fates
    return related.pop() if len(related) == 1 else Fate.UNKNOWN


def _joined_places(by_path: Sequence[Mapping[str, Place]]) -> dict[str, Place]:
    """The places on which all paths agree that have one."""
    joined: dict[str, Place] = {}
    disputed = set()
    for places in by_path:
        for name, place in places.items():
            if joined.setdefault(name, place) != place:
                disputed.add(name)
    return {name: place for name, place in joined.items() if name not in disputed}
