"""What the graph says about where it runs. Every run is held against it, and one disagreement withdraws it."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from functools import cached_property

from hypothesis_onnx.analysis import Analysis, Guard, Path, Prediction
from hypothesis_onnx.axes.flow import How
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.graph_ties import paths_by_setting
from hypothesis_onnx.inputs.recipe import PerRecipe, Recipe
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Declared, Port
from hypothesis_onnx.semantics.batch import BatchFlow, follow_batch
from hypothesis_onnx.semantics.cutoffs import find_cutoffs
from hypothesis_onnx.semantics.period_pads import sizes_without_a_whole_period
from hypothesis_onnx.semantics.reading import read_semantics
from hypothesis_onnx.semantics.split_positions import sizes_that_fit_the_split
from hypothesis_onnx.semantics.values import Cutoff, Semantics
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_least, equal
from hypothesis_onnx.shapes.integer_forms import in_integers
from hypothesis_onnx.shapes.parsing import parse_size
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, has_unknown, variable, variables
from shapefuzz.core.rules import Limit, Oddity, OddNode, joined, limits_of
from shapefuzz.search.accidents import Agreement, agreements, least_for_windows, sizes_that_fill_reductions


class Proof:
    """The size analysis of one model, with what runs have confirmed or refuted of it.

    Its formula is the condition on the sizes under which the graph runs. A limit is the part of that which is about one
    set of dims, such as `length <= 512`.
    """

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
        # Guards that rest on the shapes which the file states, and that a run has broken without failing.
        self._wrong_guesses: set[Guard] = set()
        self._predictions = PerRecipe(self._predict, follows_seed=bool(space.flags))

    def with_space(self, space: Space) -> "Proof":
        """Return the same analysis, for a space that running has corrected."""
        return self if space is self.space else Proof(space, self.analysis, self._graph, self.is_of_target)

    def light(self) -> "Proof":
        """Return a copy that can only predict, and is small enough to send to another process."""
        paths = tuple(dataclasses.replace(path, tensors={}) for path in self.analysis.paths)
        return Proof(self.space, Analysis(paths, self.analysis.flags), None, self.is_of_target)

    @property
    def stands(self) -> bool:
        """Whether the analysis followed the whole graph, and no run has contradicted it."""
        return self.analysis.is_proved and not self.disputed

    @property
    def covers_target(self) -> bool:
        """Whether a size inside the formula is known to run, without running it."""
        return self.stands and self.is_of_target

    @cached_property
    def least(self) -> dict[str, int]:
        """The smallest ordinary value of each free dim and each flag."""
        return self.space.least_with_flags

    # What the graph does with its samples.

    @cached_property
    def rows(self) -> BatchFlow | None:
        """What the graph does with the batch, if the model has one."""
        return follow_batch(self._graph, self.space, self.analysis) if self._graph else None

    def works_along_every_batch(self, node: str | None) -> bool:
        """Whether a node sums, normalises, slides or pairs along the batch whenever there are several samples."""
        if self.rows is None:
            return False
        several = at_least(variable(self.rows.dim), 2)
        suspects = [each for each in self.rows.flow.suspects if each.how in (How.WORKS_ALONG, How.PAIRS_ROWS)]
        return any(suspect.node == node and suspect.when == several for suspect in suspects)

    @property
    def whole_rows(self) -> Condition:
        """The sizes at which no Reshape regroups the samples, where that is known to leave some."""
        whole = self.rows.flow.whole_rows if self.rows else TRUE
        return TRUE if whole == FALSE or not whole.variables <= self.least.keys() else whole

    @cached_property
    def cutoffs(self) -> list[Cutoff]:
        """Where the graph reads only the start of a dim."""
        return find_cutoffs(self._graph, self.space, self.analysis, self.rows) if self._graph else []

    @property
    def sound_ranges(self) -> dict[str, SizeSet]:
        """For each dim at some of whose sizes the graph runs but seems to give wrong numbers, the other sizes."""
        ranges = {cutoff.dim: SizeSet.of(cutoff.shortest or 1, cutoff.longest) for cutoff in self.cutoffs}
        if self.rows and self.rows.pairings:
            ranges[self.rows.dim] = SizeSet.of(1, 1)
        return ranges

    @cached_property
    def doubts(self) -> dict[Limit, OddNode]:
        """Limits that keep clear of sizes which run and seem to be wrong, as far as other sizes can be fed."""
        if self._graph is None:
            return {}
        found = {
            Oddity.WHOLE_PERIOD: sizes_without_a_whole_period(self._graph, self.analysis),
            Oddity.CONSTANT_ROW_LENGTH: sizes_that_fit_the_split(self._graph, self.analysis),
            Oddity.NOTHING_TO_REDUCE: sizes_that_fill_reductions(self._graph, self.analysis, self.space),
        }
        odd_nodes = {clear: OddNode(oddity, node) for oddity, nodes in found.items() for clear, node in nodes.items()}
        doubts: dict[Limit, OddNode] = {}
        with contextlib.suppress(TooComplexError):
            for clear, odd_node in odd_nodes.items():
                limit = Limit(simplify(self.space.free_condition(clear), TRUE, self.least))
                if limit.dim not in self.space.dims:
                    continue
                given = self.runs & self.space.free_condition(self.space.allowed) & joined(doubts)
                if not any(is_impossible(side, given, self.least) for side in (limit.demand, ~limit.demand)):
                    doubts[limit] = odd_node
        return doubts

    @cached_property
    def _agreements(self) -> list[Agreement]:
        """The agreements that some sizes which run keep, and others break. One that none keeps is not meant."""
        needed = []
        for agreement in agreements(self.analysis, self.space):
            if not agreement.condition.variables <= self.least.keys():
                continue
            is_implied = is_impossible(~agreement.condition, self.runs, self.least)
            if not is_implied and not is_impossible(agreement.condition, self.runs, self.least):
                needed.append(agreement)
        return needed

    def unstretched(self, labels: Collection[str]) -> Condition:
        """Return the sizes of these dims at which no axis of 1 is stretched to a size that it was meant to have."""
        return all_of(each.condition for each in self._agreements if each.dims.issubset(labels))

    def least_for_windows(self, label: str) -> int:
        """Return the least size of a dim at which no pool's window is larger than its input."""
        # A pool that was meant to cover the whole axis is right on a shorter one too, as far as its cutoff says.
        if self._graph is None or any(cutoff.dim == label for cutoff in self.cutoffs):
            return 0
        return least_for_windows(self._graph, self.analysis, self.space, label)

    @property
    def sound_sizes(self) -> Condition:
        """The sizes at which the graph gives no reason to doubt its numbers."""
        in_ranges = all_of(sizes.condition(variable(dim)) for dim, sizes in self.sound_ranges.items())
        return self.whole_rows & in_ranges & joined(self.doubts) & self.unstretched(self.space.dims)

    def semantics(self, usual: Recipe | None) -> Semantics:
        """Return what the checks must know of the inputs. `usual` is an input that is known to run."""
        assert self._graph
        return read_semantics(self._graph, self.space, self.analysis, self.rows, usual)

    # Where the graph runs.

    @property
    def limits(self) -> list[Limit]:
        """What the graph demands beyond the ties, less what a run has shown to be untrue."""
        return [limit for limit in self._read_limits if limit not in self._refuted]

    @property
    def runs(self) -> Condition:
        """The condition on the free dims that all the limits are kept."""
        return joined(self.limits)

    @property
    def runs_on_cpu(self) -> Condition:
        """The limits with the graph's constraints. A run on another target refutes nothing about the CPU."""
        limits = self.runs if self.is_of_target else joined(self._read_limits)
        return limits & self.space.free_condition(self.inferred_constraints)

    @property
    def inferred_constraints(self) -> Condition:
        return all_of(each.condition for each in self.space.constraints if each.basis is not Basis.STATED)

    @property
    def formula(self) -> Condition:
        """Where the graph runs, over all labels, with the ties as the graph has them."""
        if (
            self._refuted or self._wrong_guesses
        ) and self.is_of_target:  # the graph's own formula holds a limit that is untrue
            return self._ties_with(Basis.OBSERVED, Basis.PROVED) & self.runs
        return self._ties_with(Basis.OBSERVED) & self.analysis.formula

    def _ties_with(self, *bases: Basis) -> Condition:
        """Return the condition that each tie which is known in one of these ways holds."""
        ties = self.space.ties.items()
        return all_of(equal(variable(label), tie.size) for label, tie in ties if tie.basis in bases)

    def demand_on(self, label: str) -> Condition:
        """Return what the graph demands of this dim alone."""
        return joined(limit for limit in self.limits if limit.dim == label)

    @cached_property
    def _read_limits(self) -> list[Limit]:
        """The limits as the graph gives them for each setting of the flags, before any run has refuted one."""
        found: list[Limit] = []
        for setting, paths in paths_by_setting(self.analysis).items():
            with contextlib.suppress(TooComplexError):
                found += limits_of(self._runs_in_branch(setting, paths), setting)
        whole = joined(found)
        limits = []
        for limit in found:
            # What holds for one branch and follows from the others' limits too needs no word about branches.
            holds_everywhere = limit.setting != TRUE and self._follows(limit.demand, whole)
            limits.append(Limit(limit.demand) if holds_everywhere else limit)
        return sorted(dict.fromkeys(limits), key=self._reading_place)

    def _follows(self, demand: Condition, given: Condition) -> bool:
        """Whether a demand is met at all sizes that meet the given condition."""
        return is_impossible(~demand, given & self.analysis.paths[0].always, self.least)

    def _reading_place(self, limit: Limit) -> tuple[int, list[int]]:
        """Order limits by how many dims they have, and then as those dims stand in the signature."""
        names = limit.demand.variables
        return len(names), [place for place, label in enumerate(self.space.dims) if label in names]

    def _runs_in_branch(self, setting: Condition, paths: list[Path]) -> Condition:
        """Return what one setting of the flags demands of the free dims, beyond the constraints."""
        space = self.space
        has_cache = 0 in space.least.values()
        ways = []
        for whole_path in paths:
            path = whole_path.without(self._wrong_guesses)
            # A path's formula leaves out empty sizes, and an empty cache is ordinary.
            demands = all_of(path.demands) if has_cache else path.formula
            ways.append(in_integers(path.condition & demands))
        given = all_of([setting, paths[0].always, self.inferred_constraints])

        ties = {label: space.free(tie.size) for when, label, tie in space.branch_ties if when == setting}
        runs = space.free_condition(any_of(ways)).substitute(ties)
        return simplify(runs, space.free_condition(given).substitute(ties), self.least)

    def nearest(self, recipe: Recipe, wanted: Condition = TRUE, keep: Collection[str] = ()) -> Recipe | None:
        """Return the input inside the formula that meets a condition, has no empty dim, and is most like this one."""
        return self.space.nearest(recipe, self.runs & wanted, self.space.least, keep)

    def nearest_intended(self, recipe: Recipe, wanted: Condition = TRUE) -> Recipe | None:
        """Like `nearest`, but inside the declared ranges if any such input is."""
        return self.space.nearest_intended(recipe, self.runs & wanted)

    def breaking(self, guard: Guard, like: Recipe) -> Recipe | None:
        """Return the smallest input at which this guard is the first to break. It is empty only for a crash."""
        smallest, fails = like.resized(self.space.least), self.analysis.fails_at(guard)
        found = self.space.nearest_intended(smallest, fails)
        if found is None and guard.kind == "crash":
            return self.space.nearest(smallest, fails)
        return found

    def order_of(self, node: str | None) -> int:
        """Return how late a run meets the last guard of a node."""
        return max((place for place, guard in enumerate(self.analysis.guards) if guard.node == node), default=-1)

    # Runs, held against the formula.

    def predict(self, recipe: Recipe) -> Prediction:
        """Return whether the graph runs on an input, and if not, the guard that stops it."""
        return self._predictions.of(recipe)

    def _predict(self, recipe: Recipe) -> Prediction:
        """Return what the graph predicts for a recipe. It says nothing where generation outruns its positions."""
        if self.space.runs_past_its_positions(recipe):
            return Prediction("unknown")
        return self.analysis.predict(self.space.point(recipe), self.has_plain_values(recipe))

    def has_plain_values(self, recipe: Recipe) -> bool:
        """Return whether the values are as the analysis takes them: a mask hides nothing, and ids hold no padding."""
        if recipe.uses_sample:
            return False
        for name, role in self.space.roles.items():
            if role.kind != "real" and not role.branches and recipe.patterns[name] != role.usual[0]:
                return False
        return True

    def broken_by(self, recipe: Recipe) -> list[Limit]:
        """Return the limits that an input breaks. They say nothing of one with an empty dim."""
        if self.space.empty_dims(recipe):
            return []
        point = self.space.point(recipe)
        broken = [limit for limit in self.limits if not limit.condition.holds(point)]
        steps = self.space.generation
        if steps and self.space.runs_past_its_positions(recipe):
            broken.append(Limit(steps.limit))
        return broken

    def fails_beside_empty_dims(self, recipe: Recipe) -> bool:
        """Whether an input has an empty dim, and also breaks a limit that is about its other dims alone."""
        empty, point = self.space.empty_dims(recipe), self.space.point(recipe)
        on_others = [limit.condition for limit in self.limits if limit.condition.variables.isdisjoint(empty)]
        return bool(empty) and not all(condition.holds(point) for condition in on_others)

    def disagrees(self, recipe: Recipe, ran: bool, runs_as_written: bool = True) -> bool:
        """Take in how a run ended, and return whether that contradicts the proof.

        A run that went as predicted is counted, and a limit that a passing run breaks is dropped. The formula says
        nothing of empty inputs, of values outside their ranges, or of the user's own values.
        """
        unusual = self.space.unusual_input(recipe)
        has_other_values = recipe.uses_sample or (unusual is not None and unusual.input is not None)
        if self.space.empty_dims(recipe) or (has_other_values and not ran):
            return False
        refuted = []
        if ran and runs_as_written and self.has_plain_values(recipe):
            self._drop_wrong_guesses(recipe)
            refuted = self._refuted_by(recipe)
        self._refuted.update(refuted)
        if not self.is_of_target:
            return False

        predicted = self.predict(recipe).outcome
        if predicted == "unknown":
            # A formula that has lost a limit is no longer the one that was proved.
            return bool(refuted) and self.analysis.is_proved
        is_confirmed = ran == (predicted == "runs")
        if is_confirmed:
            self.confirmed += 1
        return not is_confirmed

    def _drop_wrong_guesses(self, recipe: Recipe) -> None:
        """Read the limits again without the guesses that an input has broken, though it ran.

        A limit joins several guards, and the certain ones among them must not be lost with a guess.
        """
        if not self.is_of_target or not self.broken_by(recipe):
            return
        point = self.space.point(recipe)
        guesses = [guard for guard in self.analysis.guards if guard.is_guess and not guard.depends_on_data]
        wrong = {guard for guard in guesses if guard.path.holds(point) and not guard.condition.holds(point)}
        if not wrong <= self._wrong_guesses:
            self._wrong_guesses |= wrong
            del self._read_limits

    def _refuted_by(self, recipe: Recipe) -> list[Limit]:
        """Return the limits that are untrue, given that this input ran.

        Past an overflow only some sizes raise, and a fused kernel is not used on every machine. So a run that passes
        says nothing against such a limit.
        """
        broken = self.broken_by(recipe)
        if not broken or self.predict(recipe).outcome != "unknown":
            return broken
        point = self.space.point(recipe)
        excused: set[str] = set()
        for guard in self.analysis.guards:
            if guard.depends_on_data or not (guard.is_overflow or guard.needs_optimiser):
                continue
            if guard.path.holds(point) and not guard.condition.holds(point):
                excused |= self.space.free_condition(guard.condition).variables
        return [limit for limit in broken if excused.isdisjoint(limit.demand.variables)]

    # What the outputs promise.

    def promises(self, outputs: tuple[Port, ...]) -> Iterator[tuple[str, int, Condition]]:
        """Yield, for each axis of each output, the sizes at which it is as long as its name says, or else not empty."""
        for port in outputs:
            for axis, declared in enumerate(port.shape or ()):
                kept = self._has_size(port, axis, self._promised_size(declared))
                if kept != TRUE:
                    yield port.name, axis, kept

    def promise(self, outputs: tuple[Port, ...], output: str, axis: int | None) -> Condition | None:
        """Return the sizes at which one axis of an output is as declared. None if the graph does not say."""
        return next((kept for name, place, kept in self.promises(outputs) if (name, place) == (output, axis)), None)

    def fills(self, port: Port) -> Condition:
        """Return the sizes at which an output is not empty, as far as the graph shows."""
        return all_of(self._has_size(port, axis, None) for axis in range(len(port.shape or ())))

    def _has_size(self, port: Port, axis: int, promised: "Size | None") -> Condition:
        try:
            kept = all_of(_kept_on(path, port, axis, promised) for path in self.analysis.paths)
            return self.space.free_condition(kept)
        except TooComplexError:
            return TRUE

    def _promised_size(self, declared: Declared) -> "Size | None":
        """Return the size that an output's dim stands for, if the inputs' dims give it.

        An output that is declared as `batch` or `past + 1` promises that size, and its real size is held against it.
        """
        if not isinstance(declared, str):
            return declared
        labels = set(self.space.labels.values())
        if declared in labels:
            return variable(declared)
        spelt = parse_size(declared)
        return spelt if spelt is not None and variables(spelt) <= labels else None


def _kept_on(path: Path, port: Port, axis: int, promised: "Size | None") -> Condition:
    """Return the sizes at which one path through the graph gives an output's axis its promised size.

    With no promised size, the axis must only not be empty. Where the path's size is not known, that is taken as kept.
    """
    tensor = path.tensors.get(port.name)
    if tensor is None or len(tensor.shape or ()) != len(port.shape or ()) or has_unknown(tensor.dims[axis]):
        return TRUE
    size = tensor.dims[axis]
    return ~path.condition | (at_least(size, 1) if promised is None else equal(size, promised))
