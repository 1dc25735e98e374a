"""The steps of a repair: choose the dims to free, make a plan, apply it, and verify the result."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hypothesis_onnx.analysis import Analysis, Reason
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space, Tie
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.ops import has_trait, nodes_with
from shapefuzz.compare.references import Reference
from shapefuzz.compare.run import Criteria
from shapefuzz.core.budget import Budget
from shapefuzz.core.repairs import Doubt, Edit, Hint, NoRepairError, Note, Obstacle, Repair, Verification
from shapefuzz.core.settings import Settings
from shapefuzz.model.tracing import values_of
from shapefuzz.model.variant import Variant
from shapefuzz.repair import references, signature
from shapefuzz.repair.editing import apply_plan
from shapefuzz.repair.narrowing import require_no_narrowing
from shapefuzz.repair.pinning import Pins
from shapefuzz.repair.plans import ConflictError, Plan
from shapefuzz.repair.rewrites import BatchPlacement
from shapefuzz.repair.traced import TracedSizes
from shapefuzz.repair.verifying import Verifier
from shapefuzz.repair.walk import Planner
from shapefuzz.repair.wildcards import with_one_wildcard
from shapefuzz.search.probe import probe, read_proof

_PROBE_SECONDS = 60
# Each plan that is held against a reference costs one load of the model.
_MOST_PLANS = 24


@dataclass(frozen=True)
class Repaired:
    variant: Variant
    repair: Repair
    # What the freed dims are called in the repaired model.
    names: Mapping[str, str]


def repair_model(
    variant: Variant, settings: Settings, overrides: Overrides, reference: Reference | None = None
) -> Repaired:
    """Repair a model that has not been searched yet. Raises NoRepairError."""
    if reference and reference.is_authority:
        reference.require_fit(variant)
    variant, wildcard_notes = with_one_wildcard(variant)
    probed = probe(variant, read_proof(variant, overrides), overrides, settings.memory, Budget.of(_PROBE_SECONDS))
    if not probed.bases:
        raise NoRepairError(Note(Obstacle.NO_INPUT))
    criteria = Criteria.of(settings, reference)
    repairer = Repairer(variant, probed.proof.space, probed.proof.analysis, probed.bases[0], criteria, wildcard_notes)
    try:
        return repairer.repair()
    except NoRepairError as refusal:
        raise repairer.with_batch_alone_hint(refusal) from None


@dataclass
class Repairer:
    """Repairs a model that has been analysed, and that is known to run on one input."""

    original: Variant
    space: Space
    analysis: Analysis
    # An input on which the original runs.
    base: Recipe
    criteria: Criteria
    # What was done to make the original load.
    wildcard_notes: list[Note]
    _plans: dict[Hashable, Plan | ConflictError] = field(default_factory=dict, init=False)

    def repair(self) -> Repaired:
        """Return the verified repair, or raise NoRepairError."""
        first_plan, obstacles = self._plan_for_most_dims()
        answers = references.ask_reference(self._reference, self.original, self.space, self.base, first_plan.traced)
        try:
            return self._apply_and_verify(first_plan, answers, obstacles)
        except NoRepairError as refusal:
            first_obstacle = refusal.obstacle

        # Only a reference can show that another guess is better than the likeliest.
        if answers:
            for choices in itertools.islice(references.other_choices(first_plan), _MOST_PLANS - 1):
                with contextlib.suppress(NoRepairError, ConflictError):
                    plan = self._planner.plan(first_plan.traced, first_plan.placement, choices)
                    return self._apply_and_verify(plan, answers, obstacles)
        raise NoRepairError(first_obstacle, *_only(Doubt, first_plan.notes))

    def may_repair(self, dims: Collection[str]) -> bool:
        """Whether a repair could matter to a fault that these dims bring on. This is quick, and a repair is not.

        It could if one of them is pinned or is the batch, if stored shapes are stale, or if a Squeeze names no axes and
        so drops any that happens to be 1.
        """
        for node in self.original.graph.nodes.values():
            if node.op_type == "Squeeze" and len(node.input) == 1 and not node.attribute:
                return True
        return self._has_stale_shapes or any(dim in self._pins.pinned or dim == self.space.batch for dim in dims)

    def with_batch_alone_hint(self, refusal: NoRepairError) -> NoRepairError:
        """Return the refusal, with a hint if the user relaxed several axes and the batch alone can be freed.

        The hint is given only after that smaller repair has been made, and verified with no doubt.
        """
        relaxed = self.original.working.relaxed
        traced = self._dims_to_free()
        sides = [dim for dim in relaxed if dim in traced.sides]
        if traced.batch not in relaxed or not sides:
            return refusal
        space = self.space
        for dim in sides:
            space = space.tie(dim, Tie(relaxed[dim], Basis.STATED))
        base = space.recipe(self.base.sizes, self.base.patterns, self.base.seed)
        try:
            if dataclasses.replace(self, space=space, base=base).repair().repair.doubts:
                return refusal
        except (NoRepairError, InputError):
            return refusal

        obstacle = refusal.obstacle
        if obstacle.what in (Obstacle.PINS, Obstacle.FOLDED_TABLE) and obstacle.facts[0] == traced.names[traced.batch]:
            # The node's guard has the batch in it too, but the batch is now known not to be the trouble.
            side_names = " or ".join(traced.names[dim] for dim in sides)
            obstacle = dataclasses.replace(obstacle, facts=(side_names, *obstacle.facts[1:]))
        axes = [str(axis) for dim in sides for axis in self.space.axes_of(dim)]
        return NoRepairError(obstacle, *refusal.doubts, hint=Note(Hint.BATCH_ALONE, None, tuple(axes)))

    @property
    def _reference(self) -> Reference | None:
        """The reference of --compare, if it says what is right. A second runtime would run the same baked sizes."""
        reference = self.criteria.reference
        return reference if reference and reference.is_authority else None

    @cached_property
    def _pins(self) -> Pins:
        return Pins(self.space, self.analysis, self.base, self.original.working.relaxed)

    @property
    def _has_stale_shapes(self) -> bool:
        return any(spot.reason is Reason.STALE_SHAPE for spot in self.analysis.blind_spots)

    @cached_property
    def _planner(self) -> Planner:
        """The planner of rewrites, which starts from the shapes that the analysis gave the inputs."""
        inputs = {}
        for port in self.space.inputs:
            tensor = self.analysis.paths[0].tensors[port.name]
            # A repair must hold for any values, so what the analysis assumed about them is dropped.
            inputs[port.name] = dataclasses.replace(tensor, contents=None, pattern=None).mapped(self.space.free)
        return Planner(self.original.graph, inputs, functools.cache(self._constant))

    def _constant(self, name: str) -> Array | None:
        """Return the numbers of a weight, or of a value of the main graph that no input changes."""
        variant, graph = self.original, self.original.graph
        if name in graph.tensors:
            return variant.weight(name)
        producer = graph.producer.get(name)
        if name in variant.fed_values or producer is None or graph.scope[producer.name]:
            return None
        values = values_of(variant, [name], {})
        data = values[name].data if values else None
        return data if isinstance(data, np.ndarray) else None

    def _plan_for_most_dims(self) -> tuple[Plan, list[Note]]:
        """Return a plan, and the obstacle for each pinned dim that it leaves as it is.

        A dim that the file declares dynamic is given up if it cannot be freed. A dim of --relax was asked for by name,
        so then there is no repair.
        """
        pinned, relaxed = self._pins.pinned, self.original.working.relaxed
        traced = self._likeliest_point(self._dims_to_free())
        obstacles = []
        obstacle_as_batch = None
        while True:
            try:
                plan = self._simplest_plan(traced)
            except ConflictError as conflict:
                # A relaxed first axis is taken for the batch. If a node works along it, it may be a length instead:
                # a recurrent layer shows that, and a reference can.
                is_recurrent = has_trait(conflict.rewrite.proto, "recurrent")
                if conflict.mixes_rows and conflict.dim in relaxed and (is_recurrent or self._reference):
                    obstacle_as_batch = None if is_recurrent else conflict.obstacle
                    names = signature.dim_names(self.original, self.space, batch=None)
                    traced = dataclasses.replace(traced, batch=None, names=names)
                    continue
                if conflict.dim in relaxed or conflict.dim not in traced.freed:
                    raise NoRepairError(obstacle_as_batch or conflict.obstacle) from None
                if conflict.dim in pinned or conflict.mixes_rows:
                    obstacles.append(conflict.obstacle)
                traced = self._without(traced, conflict.dim)
                continue
            if traced.batch is None or traced.batch in pinned or self._has_broken_batch(plan):
                return plan, obstacles
            traced = self._without(traced, traced.batch)

    def _dims_to_free(self) -> TracedSizes:
        """Return the dims to free, with their traced sizes: each pinned dim, and the batch if it can be 1.

        The batch is tried even where it is not pinned, since a Reshape to [1, -1] folds it without raising.
        """
        pins = self._pins
        batch = self.space.batch or self._relaxed_first_axis()
        point = {dim: pins.working_size(dim) for dim in self.space.dims}
        freed = set(pins.pinned)
        if batch and batch not in freed and (pins.passes(batch, 1) or point[batch] == 1):
            point[batch] = 1
            freed.add(batch)
        names = signature.dim_names(self.original, self.space, batch)
        return TracedSizes(point, frozenset(freed), batch if batch in freed else None, names)

    def _relaxed_first_axis(self) -> str | None:
        """Return the first dim of --relax that is the first axis of an input, and so may be the batch."""
        for dim in self.original.working.relaxed:
            if dim in self.space.dims and any(axis.position == 0 for axis in self.space.axes_of(dim)):
                return dim
        return None

    def _without(self, traced: TracedSizes, dim: str) -> TracedSizes:
        """Return the same choice of dims, but with one of them no longer freed."""
        point = {**traced.point, dim: self._pins.working_size(dim)}
        batch = None if dim == traced.batch else traced.batch
        return TracedSizes(point, traced.freed - {dim}, batch, traced.names)

    def _likeliest_point(self, traced: TracedSizes) -> TracedSizes:
        """Return `traced` with the sizes at which the model was most likely traced, where the graph leaves that open.

        A graph that pins only `height * width == 64` may come from 8 by 8 or from 4 by 16. The sizes whose plan needs
        the fewest guesses are taken.
        """
        pair = sorted(traced.sides if len(traced.sides) == 2 else self._pins.pinned)
        if len(pair) != 2 or self.original.working.relaxed:
            return traced
        costs = {}
        for point in [traced.point, *self._pins.possible_points(traced, pair[0], pair[1])]:
            candidate = dataclasses.replace(traced, point=point)
            try:
                plan = self._simplest_plan(candidate)
            except ConflictError:
                continue
            # With the wrong batch, a part of it has to be divided out of the other dim.
            divisions = plan.count_divisions() if traced.batch in pair else 0
            costs[candidate] = plan.count(Doubt.GUESSED), divisions
            if costs[candidate] == (0, 0):
                break
        return min(costs, key=lambda candidate: costs[candidate], default=traced)

    def _simplest_plan(self, traced: TracedSizes) -> Plan:
        """Return the best plan for these dims, or raise ConflictError. Planning is slow, so each answer is kept."""
        key = (frozenset(traced.point.items()), traced.freed, traced.batch, frozenset(traced.names.items()))
        if key not in self._plans:
            self._plans[key] = self._plan_each_placement(traced)
        answer = self._plans[key]
        if isinstance(answer, ConflictError):
            raise answer
        return answer

    def _plan_each_placement(self, traced: TracedSizes) -> Plan | ConflictError:
        """Plan with each placement of a batch of 1, and keep the plan with the fewest doubts and moves of the batch."""

        def cost(plan: Plan) -> tuple[int, int]:
            return len(signature.batch_axis_doubts(self.original, plan)), plan.count(Edit.MOVES_BATCH)

        plans, conflicts = [], []
        placements = list(BatchPlacement) if traced.is_batch_one else [BatchPlacement.OWN_AXIS]
        for placement in placements:
            try:
                plan = self._planner.plan(traced, placement, choices={})
            except ConflictError as conflict:
                conflicts.append(conflict)
                another_may_help = conflict.may_follow_from_placement
            else:
                plans.append(plan)
                another_may_help = bool(plan.placed_nodes) and cost(plan) != (0, 0)
            if not another_may_help:
                break
        return min(plans, key=cost) if plans else conflicts[0]

    def _has_broken_batch(self, plan: Plan) -> bool:
        """Whether the original runs at any batch, but gives wrong rows. Only then are its edits for the batch made."""
        # A model may be meant to merge its rows, if each output has a dynamic axis of another name to hold them.
        shapes = [port.shape for port in self.original.outputs if port.shape is not None]
        declares_batch = any(plan.traced.batch in shape for shape in shapes)
        has_fixed_output = any(all(isinstance(size, int) for size in shape) for shape in shapes)
        promises_rows = declares_batch or has_fixed_output
        if not promises_rows or not any(rewrite.is_edited for rewrite in plan.rewrites.values()):
            return False
        try:
            self._verifier(plan, self.original).check_rows_alone()
        except NoRepairError:
            return True
        return False

    def _verifier(self, plan: Plan, repaired: Variant) -> Verifier:
        recipe = self.base.resized({dim: plan.traced.point[dim] for dim in plan.traced.freed})
        return Verifier(self.original, repaired, plan, self.space, recipe, self.criteria.stated)

    def _apply_and_verify(self, plan: Plan, answers: list[references.Answer], obstacles: list[Note]) -> Repaired:
        """Edit a copy by a plan, run every verification on it, and return it with its edits and doubts.

        `answers` are the reference's, and `obstacles` say why some dims were left pinned. Raises NoRepairError if there
        is nothing to edit, or if a verification fails.
        """
        traced, original = plan.traced, self.original
        model = apply_plan(original.graph, plan, self.space.labels)
        notes = [*self.wildcard_notes, *plan.notes, *signature.declare(model, plan)]
        edits = _only(Edit, notes)
        if not edits and not self._has_stale_shapes:
            raise NoRepairError(obstacles[0] if obstacles else self._nothing_to_repair())
        if original.model.graph.value_info or self._has_stale_shapes:
            edits.append(Note(Edit.DROPS_STORED_SHAPES))
        signature.require_batch_where_declared(original, plan)

        repaired = original.edited(model)
        verifier = self._verifier(plan, repaired)
        if self.wildcard_notes:
            verifier.passed.append(Note(Verification.WILDCARD_AS_ONE))
        agreed = verifier.check_reference(answers)
        verifier.check_same_numbers(self._has_stale_shapes)
        if traced.batch:
            verifier.check_rows_alone()
        require_no_narrowing(original, repaired, self.space, self.analysis, self.base)

        doubts = _only(Doubt, notes)
        # A batch that was not pinned ran already, so to edit the nodes for it may overrule what the author meant.
        changes_rows = any(note.what is not Edit.NAMES_AXES for note in plan.notes)
        if changes_rows and traced.batch and traced.batch not in self._pins.pinned:
            has_sequence_layer = any(nodes_with(original.graph, trait) for trait in ("attends", "recurrent"))
            doubt = Doubt.OVERRULES_LAYOUT if has_sequence_layer else Doubt.OVERRULES
            doubts.append(Note(doubt, None, (traced.names[traced.batch],)))
        doubts += signature.batch_axis_doubts(original, plan)
        doubts = references.remaining_doubts(doubts, plan, agreed) + verifier.doubts

        repair = Repair(_merge_successive(edits), tuple(verifier.passed), tuple(dict.fromkeys(doubts)))
        return Repaired(repaired, repair, {dim: traced.names[dim] for dim in sorted(traced.freed)})

    def _nothing_to_repair(self) -> Note:
        """Return the obstacle, with a fixed first axis as an example of what the user could relax."""
        for port in self.original.inputs:
            if port.shape and isinstance(port.shape[0], int):
                return Note(Obstacle.NOTHING_TO_REPAIR, None, (f"{port.name}:0",))
        return Note(Obstacle.NOTHING_TO_REPAIR, None, ("INPUT:AXIS",))


def _only(kind: type[Edit | Doubt], notes: Sequence[Note]) -> list[Note]:
    return [note for note in notes if isinstance(note.what, kind)]


def _merge_successive(edits: Sequence[Note]) -> tuple[Note, ...]:
    """Merge two edits of a node that change its numbers, or a constant's shape, from A to B and from B to C.

    The report then shows the one change that the user can see in the file, from A to C.
    """
    # The key of such an edit holds its result, by which the next edit finds it.
    merged: dict[object, Note] = {}
    for edit in edits:
        if edit.what not in (Edit.NUMBERS, Edit.REPEATS_CONSTANT, Edit.SHARES_ROWS, Edit.CUTS_TABLE):
            merged[edit] = edit
            continue
        old, new = edit.facts
        is_of_numbers = edit.what is Edit.NUMBERS
        earlier = merged.pop((is_of_numbers, edit.node, old), None)
        if earlier:
            what = edit.what if edit.what is earlier.what else Edit.REPEATS_CONSTANT
            edit = Note(what, edit.node, (earlier.facts[0], new))
        merged[is_of_numbers, edit.node, new] = edit
    return tuple(merged.values())
