"""The repair that `shapefuzz fix` would make, if a finding goes away under it."""

import weakref

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.space import has_empty_input, measure
from hypothesis_onnx.model.graph import Graph
from shapefuzz.checks.examiner import Examiner
from shapefuzz.core.repairs import Doubt, NoRepairError, Repair, Suggestion
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import Pass
from shapefuzz.repair.mending import Mender, mend
from shapefuzz.search.searching import Search
from shapefuzz.triage.evidence import Evidence

# What a baked size or a stale shape can cause.
_MENDABLE = {"load_error", "error", "output_shape", "batch_mixing", "optimizer_mismatch"}
_UNVERIFIED = {Doubt.NOT_COMPARED, Doubt.RANDOM, Doubt.ROWS_ALIKE}
# A model has one repair, however many findings it has.
_repairs: "weakref.WeakKeyDictionary[Graph, tuple[onnx.ModelProto, Repair] | None]" = weakref.WeakKeyDictionary()


def suggest(evidence: Evidence, search: Search) -> Suggestion | None:
    variant, kind = evidence.variant, evidence.symptom.kind
    if kind not in _MENDABLE or (kind != "load_error" and has_empty_input(evidence.failing)):
        return None
    space, bases = search.space, search.log.bases
    mender = Mender(variant, space, search.proof.analysis, bases[0], evidence.stated, []) if bases else None
    if mender and kind == "error":
        failing, passing = (measure(space.labels, feed or {}) for feed in (evidence.failing, evidence.passing))
        if not mender.may_mend([dim for dim, size in failing.items() if size != passing.get(dim)]):
            return None
    if variant.graph not in _repairs:
        _repairs[variant.graph] = _mended(evidence, mender)
    if (found := _repairs[variant.graph]) is None:
        return None
    verdicts = Examiner(variant.edited(found[0]), [kind], evidence.stated).verdicts(evidence.failing)
    if not all(isinstance(verdict, Pass) for verdict in verdicts.values()):
        return None
    flags = [("--relax", str(axis)) for axis, label in space.labels.items() if label in variant.working.relaxed]
    if (reference := variant.executor.reference) and (runner := reference.runner).target.file:
        flags += [("--compare", str(runner.target)), ("--compare-python", runner.python or "")]
    return Suggestion(found[1], str(variant.working.path), tuple(word for flag in flags if flag[1] for word in flag))


def _mended(evidence: Evidence, mender: Mender | None) -> tuple[onnx.ModelProto, Repair] | None:
    """A model that does not load has had no search, and so has no mender yet."""
    settings = Settings(atol=evidence.stated.absolute, rtol=evidence.stated.relative)
    try:
        mended = mender.mend() if mender else mend(evidence.variant, settings, Overrides(min_dim=1))
    except (NoRepairError, InputError):
        return None
    is_verified = _UNVERIFIED.isdisjoint(doubt.what for doubt in mended.repair.doubts)
    return (mended.variant.model, mended.repair) if is_verified else None
