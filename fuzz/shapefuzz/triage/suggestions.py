"""The repair that `shapefuzz fix` would make, if a finding goes away under it."""

import math
from functools import cached_property

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import has_empty_input, measure
from shapefuzz.checks.runner import CheckRunner
from shapefuzz.core.faults import Fault
from shapefuzz.core.repairs import Doubt, NoRepairError, Suggestion
from shapefuzz.core.verdicts import Pass
from shapefuzz.model.variant import Variant
from shapefuzz.repair.repairing import Repaired, Repairer, repair_model
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Results, showing

# What a baked size or a stale shape can cause.
_REPAIRABLE = {"load_error", "error", "output_shape", "batch_mixing", "optimizer_mismatch"}
# With one of these doubts the numbers were not verified, so the repair is not suggested.
_UNVERIFIED = {Doubt.NOT_COMPARED, Doubt.RANDOM, Doubt.ROWS_ALIKE}
# Besides the example, about so many of the inputs that showed a fault are run on the repaired model.
_MOST_OTHER_INPUTS = 6


class Suggester:
    """A model has one repair, however many findings it has, so that is made only once."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._criteria = oracle.checks.criteria

    def suggest(self, fault: Fault, results: Results) -> Suggestion | None:
        """Return the model's repair if the failing input passes the fault's check on the repaired copy, or None."""
        variant, kind = self._oracle.variant, fault.symptom.kind
        if not self._may_help(fault) or self._repaired is None:
            return None
        repaired = variant.edited(self._repaired.variant.model)
        checks = CheckRunner(repaired, [kind], self._criteria)
        failing, _ = self._oracle.feeds.of(fault)
        if not all(isinstance(verdict, Pass) for verdict in checks.verdicts(failing).values()):
            return None
        left = self._still_failing(repaired, fault, results) if kind == "error" else None
        return Suggestion(self._repaired.repair, str(variant.working.path), self._flags(), left.sizes if left else None)

    def _still_failing(self, repaired: Variant, fault: Fault, results: Results) -> Recipe | None:
        """Return another input that showed the fault, and on which the repaired model raises too.

        A table that was cut to size may take shorter inputs, and still no longer ones.
        """
        oracle, space = self._oracle, self._oracle.space
        shown = [each for each in showing(results, fault.symptom.identity) if not space.unusual_input(each)]
        light = [each for each in shown if oracle.workload.is_affordable(each, oracle.settings, _MOST_OTHER_INPUTS)]
        step = max(1, math.ceil(len(light) / _MOST_OTHER_INPUTS))
        evenly_from_the_largest = sorted(light, key=space.elements, reverse=True)[::step]
        tried = reversed(evenly_from_the_largest)
        return next((each for each in tried if repaired.run(space.feed(each)).status == "error"), None)

    def _may_help(self, fault: Fault) -> bool:
        """Whether a repair could make a difference to a fault. This is quick to tell, and a repair is slow."""
        kind = fault.symptom.kind
        if kind not in _REPAIRABLE:
            return False
        failing_feed, passing_feed = self._oracle.feeds.of(fault)
        if kind != "load_error" and has_empty_input(failing_feed):
            return False
        if kind not in ("error", "output_shape") or self._repairer is None:
            return True
        space = self._oracle.space
        failing, passing = measure(space.labels, failing_feed), measure(space.labels, passing_feed or {})
        # Only a baked size in a dim that tells the two inputs apart can be to blame.
        dims = [dim for dim, size in failing.items() if size != passing.get(dim)]
        # A batch that was baked in as 1 can spoil a shape without raising, and other dims may then decide if it shows.
        if kind == "output_shape" and space.batch and failing.get(space.batch, 1) > 1:
            dims.append(space.batch)
        return self._repairer.may_repair(dims)

    @cached_property
    def _repairer(self) -> Repairer | None:
        """A Repairer that reuses the search's analysis and first valid input, or None if no input is known to run.

        A model that does not load has no such input, since it has had no search.
        """
        oracle, criteria = self._oracle, self._criteria
        if not oracle.bases:
            return None
        return Repairer(
            original=oracle.variant,
            space=oracle.space,
            analysis=oracle.proof.analysis,
            base=oracle.bases[0],
            criteria=criteria,
            wildcard_notes=[],  # this model loads, so no Reshape with two -1s had to be edited first
        )

    @cached_property
    def _repaired(self) -> Repaired | None:
        """The repaired model, or None if there is no repair or its numbers could not be verified.

        With no repairer it starts from scratch, as `fix` does, which can also make a model load.
        """
        oracle = self._oracle
        try:
            if self._repairer:
                repaired = self._repairer.repair()
            else:
                repaired = repair_model(oracle.variant, oracle.settings, Overrides(min_dim=1), self._criteria.reference)
        except (NoRepairError, InputError):
            return None
        return repaired if _UNVERIFIED.isdisjoint(doubt.what for doubt in repaired.repair.doubts) else None

    def _flags(self) -> tuple[str, ...]:
        """Return the --relax and --compare flags that `shapefuzz fix` needs to make the same repair."""
        relaxed, reference = self._oracle.variant.working.relaxed, self._criteria.reference
        flags = []
        for axis, label in self._oracle.space.labels.items():
            if label in relaxed:
                flags += ["--relax", str(axis)]
        if reference and reference.is_authority and reference.runner.target.file:
            flags += ["--compare", str(reference.runner.target)]
            if reference.runner.python:
                flags += ["--compare-python", reference.runner.python]
        return tuple(flags)
