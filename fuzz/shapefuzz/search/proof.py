"""What the graph says about where it runs. Every run is held against it, and one disagreement withdraws it."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from functools import cached_property

from hypothesis_onnx.analysis import Analysis, Guard, Path, Prediction
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.inputs.ties import paths_by_setting
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.semantics.batch import BatchFlow, follow_batch
from hypothesis_onnx.semantics.reading import read_semantics
from hypothesis_onnx.semantics.values import Semantics
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_least, equal
from hypothesis_onnx.shapes.integer_forms import in_integers
from hypothesis_onnx.shapes.parsing import parse_size
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, has_unknown, variable, variables
from shapefuzz.core.rules import Limit, joined, limits_of


class Proof:
    def __init__(self, space: Space, analysis: Analysis, graph: Graph | None, is_of_target: bool = True) -> None:
        """Without its graph, it can only predict."""
        self.space = space
        self.analysis = analysis
        self._graph = graph
        # The analysis knows the kernels of ONNX Runtime's CPU provider. Elsewhere it only guides the search.
        self.is_of_target = is_of_target
        self.confirmed = 0
        # Runs that went otherwise than predicted.
        self.disputed: list[Recipe] = []
        self._refuted: set[Limit] = set()

    def with_space(self, space: Space) -> "Proof":
        """The same analysis, for a space that running has corrected."""
        return self if space is self.space else Proof(space, self.analysis, self._graph, self.is_of_target)

    @cached_property
    def rows(self) -> BatchFlow | None:
        """What the graph does with the batch, if the model has one."""
        return follow_batch(self._graph, self.space, self.analysis) if self._graph else None

    @property
    def whole_rows(self) -> Condition:
        """The sizes at which no Reshape regroups the samples, where that is known to leave some."""
        whole = self.rows.flow.whole_rows if self.rows else TRUE
        return TRUE if whole == FALSE or not whole.variables <= self.least.keys() else whole

    def semantics(self, usual: Recipe | None) -> Semantics:
        """What the checks must know of the inputs. `usual` is an input that is known to run."""
        assert self._graph
        return read_semantics(self._graph, self.space, self.analysis, self.rows, usual)

    @property
    def stands(self) -> bool:
        return self.analysis.is_proved and not self.disputed

    @property
    def covers_target(self) -> bool:
        """Whether a size inside the formula is known to run, without running it."""
        return self.stands and self.is_of_target

    @cached_property
    def least(self) -> dict[str, int]:
        return self.space.least | dict.fromkeys(self.space.flags, 0)

    @property
    def limits(self) -> list[Limit]:
        """What the graph demands beyond the ties, less what a run has shown to be untrue."""
        return [limit for limit in self._read_limits if limit not in self._refuted]

    @property
    def runs(self) -> Condition:
        return joined(self.limits)

    @property
    def runs_on_cpu(self) -> Condition:
        """A run on another target refutes nothing about the CPU."""
        return self.runs if self.is_of_target else joined(self._read_limits)

    @cached_property
    def _read_limits(self) -> list[Limit]:
        found: list[Limit] = []
        for setting, paths in paths_by_setting(self.analysis).items():
            with contextlib.suppress(TooComplexError):
                found += limits_of(self._in_branch(setting, paths), setting)
        whole = joined(found)
        # What holds for one branch and follows from the others' limits too needs no word about branches.
        everywhere = (
            Limit(limit.demand) if limit.setting != TRUE and self._follows(limit.demand, whole) else limit
            for limit in found
        )
        return sorted(dict.fromkeys(everywhere), key=self._place)

    def demand_on(self, label: str) -> Condition:
        """What the graph demands of this dim alone."""
        return joined(limit for limit in self.limits if limit.dim == label)

    def _follows(self, demand: Condition, whole: Condition) -> bool:
        return is_impossible(~demand, whole & self.analysis.paths[0].always, self.least)

    def _place(self, limit: Limit) -> tuple[int, list[int]]:
        order = list(self.space.dims)
        return len(limit.demand.variables), sorted(order.index(n) for n in limit.demand.variables if n in order)

    def _in_branch(self, setting: Condition, paths: list[Path]) -> Condition:
        space = self.space
        ties = {label: space.free(tie.size) for when, label, tie in space.branch_ties if when == setting}
        has_cache = 0 in space.least.values()  # the formula leaves out empty sizes, and an empty cache is ordinary
        runs = any_of(in_integers(p.condition & (all_of(p.demands) if has_cache else p.formula)) for p in paths)
        given = all_of(
            [setting, paths[0].always, *(c.condition for c in space.constraints if c.basis is not Basis.STATED)]
        )
        runs, given = (space.free_condition(part).substitute(ties) for part in (runs, given))
        return simplify(runs, given, self.least)

    @property
    def formula(self) -> Condition:
        """Over all labels, with the ties as the graph has them."""
        ties = self.space.ties.items()
        is_refuted = bool(self._refuted) and self.is_of_target
        kinds = (Basis.OBSERVED, Basis.PROVED) if is_refuted else (Basis.OBSERVED,)
        own = all_of(equal(variable(label), tie.size) for label, tie in ties if tie.basis in kinds)
        return own & (self.runs if is_refuted else self.analysis.formula)

    def nearest(self, recipe: Recipe, wanted: Condition = TRUE, keep: Collection[str] = ()) -> Recipe | None:
        """The input inside the formula that meets a condition, has no empty dim, and is most like this one."""
        return self.space.nearest(recipe, self.runs & wanted, self.space.least, keep)

    def predict(self, recipe: Recipe) -> Prediction:
        if self.space.runs_past_its_positions(recipe):
            return Prediction("unknown")
        return self.analysis.predict(self.space.point(recipe), self._has_plain_values(recipe))

    def _has_plain_values(self, recipe: Recipe) -> bool:
        """The analysis takes a mask to hide nothing, and ids to hold no padding."""
        roles = self.space.roles.items()
        return not recipe.uses_sample and all(
            role.kind == "real" or role.branches or recipe.patterns[name] == role.usual[0] for name, role in roles
        )

    def broken_by(self, recipe: Recipe) -> list[Limit]:
        if self.space.empty_dims(recipe):
            return []
        point = self.space.point(recipe)
        broken = [limit for limit in self.limits if not limit.condition.holds(point)]
        if (steps := self.space.generation) and self.space.runs_past_its_positions(recipe):
            broken.append(Limit(steps.limit))
        return broken

    def disagrees(self, recipe: Recipe, ran: bool, runs_as_written: bool = True) -> bool:
        """The formula says nothing of empty inputs, of values outside their ranges, or of the user's own values."""
        unusual = self.space.unusual_input(recipe)
        if self.space.empty_dims(recipe) or (not ran and (recipe.uses_sample or (unusual and unusual.input))):
            return False
        outcome = self.predict(recipe).outcome
        self.confirmed += self.is_of_target and outcome == ("runs" if ran else "fails")
        if ran and runs_as_written and self._has_plain_values(recipe):
            self._refuted.update(self.broken_by(recipe))
        return self.is_of_target and outcome == ("fails" if ran else "runs")

    def order_of(self, node: str | None) -> int:
        """How late a run meets the last guard of a node."""
        return max((place for place, guard in enumerate(self.analysis.guards) if guard.node == node), default=-1)

    def breaking(self, guard: Guard, like: Recipe) -> Recipe | None:
        """The smallest input at which this guard is the first to break. It is empty only for a crash."""
        space, smallest = self.space, like.resized(self.space.least)
        found = space.nearest(smallest, self.analysis.fails_at(guard), space.least)
        if found is None and guard.kind == "crash":
            return space.nearest(smallest, self.analysis.fails_at(guard))
        return found

    def promises(self, outputs: tuple[Port, ...]) -> Iterator[tuple[str, int, Condition]]:
        """For each axis of each output, the sizes at which it is as long as its name says, or else not empty."""
        labels = set(self.space.labels.values())
        for port in outputs:
            for axis, declared in enumerate(port.shape or ()):
                spelt = parse_size(declared) if isinstance(declared, str) else declared
                wanted = variable(str(declared)) if declared in labels else spelt
                wanted = wanted if wanted is not None and variables(wanted) <= labels else None
                with contextlib.suppress(TooComplexError):
                    kept = all_of(self._kept(path, port, axis, wanted) for path in self.analysis.paths)
                    if (kept := self.space.free_condition(kept)) != TRUE:
                        yield port.name, axis, kept

    def _kept(self, path: Path, port: Port, axis: int, wanted: "Size | None") -> Condition:
        tensor = path.tensors.get(port.name)
        if tensor is None or len(tensor.shape or ()) != len(port.shape or ()) or has_unknown(tensor.dims[axis]):
            return TRUE
        size = tensor.dims[axis]
        return ~path.condition | (at_least(size, 1) if wanted is None else equal(size, wanted))

    def light(self) -> "Proof":
        """One that can only predict, and is small enough to send to another process."""
        paths = tuple(dataclasses.replace(path, tensors={}) for path in self.analysis.paths)
        return Proof(self.space, Analysis(paths, self.analysis.flags), None, self.is_of_target)
