"""From a model to a verified repair of it: which dims to free, which readings to take, and what stays in doubt."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np

from hypothesis_onnx.analysis import Analysis, Reason
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.shapes.conditions import TRUE, Condition
from hypothesis_onnx.shapes.solver import solve
from hypothesis_onnx.shapes.tensors import Tensor
from shapefuzz.checks.check import StatedTolerance
from shapefuzz.core.budget import Budget
from shapefuzz.core.repairs import Doubt, Edit, NoRepairError, Obstacle, Proof, Remark, Repair
from shapefuzz.core.settings import Settings
from shapefuzz.model.tracing import values_of
from shapefuzz.model.variant import Variant
from shapefuzz.repair import comparing, editing, signature
from shapefuzz.repair.rows import RECURRENT
from shapefuzz.repair.sites import Leaning
from shapefuzz.repair.traced import PRIMES, Traced, is_pinned, largest_points, passing_sizes
from shapefuzz.repair.verifying import Verifier
from shapefuzz.repair.walk import ConflictError, Plan, Subject
from shapefuzz.repair.wildcards import with_one_wildcard
from shapefuzz.search.probe import probe, read_proof

_PROBE_SECONDS = 60
# A dim counts as pinned if no size far from the working one passes, up to this one at least.
_LARGEST_TRIED = 4096
# Each reading that is held against a reference costs one load of the model.
_MOST_READINGS = 24


@dataclass(frozen=True)
class Mended:
    variant: Variant
    repair: Repair
    # What the freed dims are called in it.
    names: Mapping[str, str]


def mend(variant: Variant, settings: Settings, overrides: Overrides) -> Mended:
    """Raises NoRepairError."""
    if reference := variant.executor.reference:
        reference.require_fit(variant.graph)
    variant, remarks = with_one_wildcard(variant)
    probed = probe(variant, read_proof(variant, overrides), overrides, settings.memory, Budget.of(_PROBE_SECONDS))
    if not probed.bases:
        raise NoRepairError(Remark(Obstacle.NO_INPUT))
    proof, stated = probed.proof, StatedTolerance(settings.atol, settings.rtol)
    return Mender(variant, proof.space, proof.analysis, probed.bases[0], stated, remarks).mend()


@dataclass
class Mender:
    original: Variant
    space: Space
    analysis: Analysis
    # The original runs on it.
    base: Recipe
    stated: StatedTolerance
    # Of what was done to make the original load.
    earlier: list[Remark]

    def mend(self) -> Mended:
        """A dim that the file declares dynamic is left as it is if it cannot be freed. One of --relax is not."""
        simplest_plan = functools.cache(self._simplest_plan)  # choosing the sizes may already make the first plan
        traced, relaxed = self._likeliest(self._traced(), simplest_plan), self.original.working.relaxed
        obstacles, as_a_batch = list[Remark](), None
        while True:
            try:
                plan = simplest_plan(traced)
            except ConflictError as conflict:
                if conflict.mixes and conflict.dim in relaxed and self._may_be_a_length(conflict):
                    as_a_batch = None if conflict.site.op in RECURRENT else conflict.obstacle
                    traced = Traced(
                        traced.point, traced.freed, None, signature.names_of(self.original, self.space, None)
                    )
                    continue
                if conflict.dim in relaxed or conflict.dim not in traced.freed:
                    raise NoRepairError(as_a_batch or conflict.obstacle) from None
                obstacles += [conflict.obstacle] * (conflict.dim in self._pinned or conflict.mixes)
                traced = self._without(traced, conflict.dim)
                continue
            if traced.batch and traced.batch not in self._pinned and self._is_batch_healthy(plan):
                traced = self._without(traced, traced.batch)
                continue
            return self._best_reading(plan, obstacles)

    def _likeliest(self, traced: Traced, simplest_plan: Callable[[Traced], Plan]) -> Traced:
        """Two dims that are pinned by their product do not show the sizes at which they were traced."""
        pair = sorted(traced.sides if len(traced.sides) == 2 else self._pinned)
        if len(pair) != 2 or self.original.working.relaxed:
            return traced
        costs = {}
        for point in [traced.point, *largest_points(self._formula, traced.point, pair[0], pair[1], traced.batch)]:
            with contextlib.suppress(ConflictError):
                plan = simplest_plan(dataclasses.replace(traced, point=point))
                # With the wrong batch, a part of it has to be taken out of the other dim.
                costs[plan.traced] = plan.guesses, plan.divisions * (traced.batch in pair)
                if costs[plan.traced] == (0, 0):
                    break
        return min(costs, key=costs.__getitem__, default=traced)

    def may_mend(self, dims: Collection[str]) -> bool:
        """Whether a repair could matter to a fault that these dims bring on. Unlike a repair, this takes no time."""
        squeezes = (node for node in self.original.graph.nodes.values() if node.op_type == "Squeeze")
        has_open_squeeze = any(len(node.input) + len(node.attribute) == 1 for node in squeezes)
        return self._is_stale or has_open_squeeze or not {*self._pinned, self.space.batch}.isdisjoint(dims)

    @property
    def _is_stale(self) -> bool:
        return any(spot.reason is Reason.STALE_SHAPE for spot in self.analysis.blind_spots)

    def _may_be_a_length(self, conflict: ConflictError) -> bool:
        """The first axis is only taken for the batch. A recurrent layer shows otherwise, and a reference can."""
        return conflict.site.op in RECURRENT or self.original.executor.reference is not None

    def _simplest_plan(self, traced: Traced) -> Plan:
        """A batch of 1 may have been merged into the axis beside it, or moved to another axis of size 1."""

        def cost(plan: Plan) -> tuple[int, int]:
            doubts = list(signature.doubts_of_outputs(self.original, plan))
            return len(doubts), sum(remark.what is Edit.MOVES_BATCH for remark in plan.remarks)

        plans, conflicts = [], []
        for leaning in get_args(Leaning)[: 3 if traced.point.get(traced.batch or "") == 1 else 1]:
            try:
                plans.append(self._subject.plan(traced, {}, leaning))
            except ConflictError as conflict:
                conflicts.append(conflict)
            if plans and cost(plans[-1]) == (0, 0):
                break
        if not plans:
            raise conflicts[0]
        return min(plans, key=cost)

    @cached_property
    def _subject(self) -> Subject:
        tensors = self.analysis.paths[0].tensors
        inputs = {port.name: _unfilled(tensors[port.name]).mapped(self.space.free) for port in self.space.inputs}
        return Subject(self.original.graph, inputs, functools.cache(self._constant))

    def _constant(self, name: str) -> Array | None:
        variant = self.original
        if name in variant.graph.tensors:
            return variant.weight(name)
        maker = variant.graph.producer.get(name)
        if name in variant.fed_values or maker is None or variant.graph.scope[maker.name]:
            return None
        data = (values := values_of(variant, [name], {})) and values[name].data
        return data if isinstance(data, np.ndarray) else None

    @cached_property
    def _formula(self) -> Condition:
        return self.space.free_condition(self.analysis.formula)

    @cached_property
    def _passing(self) -> dict[str, Array]:
        """The sizes of each dim that the graph takes, beside those of an input that runs."""
        formula, point = self._formula, {**self.base.sizes, **self.original.working.relaxed}
        # An optimiser can hide a guard, so an input that runs need not fit the formula.
        found = solve(formula, point, dict.fromkeys(self.analysis.flags, 0))
        formula, point = (TRUE, point) if found is None else (formula, point | found)
        return {dim: passing_sizes(formula, dim, point, self._most(dim)) for dim in self.space.dims}

    def _most(self, dim: str) -> int:
        return max(_LARGEST_TRIED, 4 * self.base.sizes[dim])

    @cached_property
    def _pinned(self) -> dict[str, int]:
        passing = {dim: sizes for dim, sizes in self._passing.items() if len(sizes)}
        pinned = {dim: int(sizes[-1]) for dim, sizes in passing.items() if is_pinned(sizes, self._most(dim))}
        return pinned | {dim: size for dim, size in self.original.working.relaxed.items() if dim in self.space.dims}

    def _roomy(self, dim: str) -> int:
        """A size that is unlike the graph's constants and the other dims, if such a one passes."""
        sizes, least = self._passing[dim], PRIMES[list(self._passing).index(dim) % len(PRIMES)]
        return int(next(iter(sizes[sizes >= max(least, self.base.sizes[dim])]), self.base.sizes[dim]))

    def _traced(self) -> Traced:
        """The batch is always tried, since a Reshape to [1, -1] folds it without pinning it."""
        relaxed = self.original.working.relaxed
        firsts = (dim for dim in relaxed if any(axis.position == 0 for axis in self.space.axes_of(dim)))
        batch = self.space.batch or next(firsts, None)
        point = {dim: self._roomy(dim) for dim in self.space.dims} | self._pinned
        if batch and batch not in self._pinned and 1 in self._passing[batch]:
            point[batch] = 1
        freed = frozenset(self._pinned) | ({batch} if batch and point[batch] == 1 else set())
        return Traced(
            point, freed, batch if batch in freed else None, signature.names_of(self.original, self.space, batch)
        )

    def _without(self, traced: Traced, dim: str) -> Traced:
        point = {**traced.point, dim: self._pinned.get(dim) or self._roomy(dim)}
        return Traced(point, traced.freed - {dim}, None if dim == traced.batch else traced.batch, traced.names)

    def _verifier(self, plan: Plan, mended: Variant) -> Verifier:
        recipe = self.base.resized({dim: plan.traced.point[dim] for dim in plan.traced.freed})
        return Verifier(self.original, mended, plan, self.space, recipe, self.stated)

    def _is_batch_healthy(self, plan: Plan) -> bool:
        """Then no edit is made for its sake. Rows may be meant to be merged where each output leaves room for that."""
        shapes = [port.shape for port in self.original.outputs if port.shape is not None]
        is_promised = any(
            plan.traced.batch in shape or all(isinstance(size, int) for size in shape) for shape in shapes
        )
        if is_promised and any(site.is_edited for site in plan.sites.values()):
            try:
                self._verifier(plan, self.original).rows_alone()
            except NoRepairError:
                return False
        return True

    def _best_reading(self, first: Plan, obstacles: list[Remark]) -> Mended:
        """Without a reference that is the first, and with one the first that agrees with it."""
        answers = comparing.answers_of(self.original, self.space, self.base, first.traced)
        refusals = []
        for choices in itertools.islice(comparing.choices(first), _MOST_READINGS if answers else 1):
            try:
                plan = self._subject.plan(first.traced, choices, first.leaning) if choices else first
                return self._verified(plan, answers, obstacles)
            except (NoRepairError, ConflictError) as error:
                refusals.append(error.obstacle)
        raise NoRepairError(refusals[0], *(remark for remark in first.remarks if isinstance(remark.what, Doubt)))

    def _verified(self, plan: Plan, answers: list[comparing.Answer], obstacles: list[Remark]) -> Mended:
        traced, original = plan.traced, self.original
        sources = {label: axis for axis, label in list(self.space.labels.items())[::-1]}
        model = editing.edited(original.graph, plan, sources)
        remarks = [*self.earlier, *plan.remarks, *signature.declare(model, plan)]
        if not self._is_stale and not any(isinstance(remark.what, Edit) for remark in remarks):
            firsts = [f"{port.name}:0" for port in original.inputs if port.shape and isinstance(port.shape[0], int)]
            nothing = Remark(Obstacle.NOTHING_TO_MEND, None, (firsts[0] if firsts else "INPUT:AXIS",))
            raise NoRepairError(obstacles[0] if obstacles else nothing)
        remarks += [Remark(Edit.DROPS_STORED_SHAPES)] * bool(original.model.graph.value_info or self._is_stale)
        changes_rows = any(edit.what is not Edit.NAMES_AXES for edit in plan.remarks)
        if changes_rows and traced.batch and traced.batch not in self._pinned:
            remarks.append(Remark(Doubt.OVERRULES, None, (traced.names[traced.batch],)))
        verifier = self._verifier(plan, original.edited(model))
        verifier.proofs += [Remark(Proof.READ_AS_ONE)] * bool(self.earlier)
        agreed = verifier.like(answers)
        verifier.same_numbers(self._is_stale)
        if traced.batch:
            verifier.rows_alone()
        doubts = comparing.unsettled([*remarks, *signature.doubts_of_outputs(original, plan)], plan, agreed)
        edits = _merged([remark for remark in remarks if isinstance(remark.what, Edit)])
        repair = Repair(edits, tuple(verifier.proofs), tuple(dict.fromkeys([*doubts, *verifier.doubts])))
        return Mended(verifier.mended, repair, {dim: traced.names[dim] for dim in sorted(traced.freed)})


def _unfilled(tensor: Tensor) -> Tensor:
    """A repair must hold for any values, so none is assumed."""
    return dataclasses.replace(tensor, contents=None, pattern=None)


def _merged(edits: list[Remark]) -> tuple[Remark, ...]:
    """Numbers that were changed twice are one edit."""
    merged: dict[object, Remark] = {}
    for edit in edits:
        before = merged.pop((edit.node, edit.facts[:1]), None) if edit.what is Edit.NUMBERS else None
        edit = dataclasses.replace(edit, facts=(before.facts[0], edit.facts[1])) if before else edit
        merged[(edit.node, edit.facts[1:]) if edit.what is Edit.NUMBERS else edit] = edit
    return tuple(merged.values())
