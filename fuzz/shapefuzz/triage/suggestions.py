"""The repair that `shapefuzz fix` would make, if a finding goes away under it."""

import weakref

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.space import has_empty_input
from hypothesis_onnx.model.graph import Graph
from shapefuzz.checks.examiner import Examiner
from shapefuzz.core.repairs import NoRepairError, Repair, Suggestion
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import Pass
from shapefuzz.repair.mending import Mender, mend
from shapefuzz.search.searching import Search
from shapefuzz.triage.evidence import Evidence

# What a baked size or a stale shape can cause.
_MENDABLE = {"load_error", "error", "output_shape", "batch_mixing", "optimizer_mismatch"}
# A model has one repair, however many findings it has.
_repairs: "weakref.WeakKeyDictionary[Graph, tuple[onnx.ModelProto, Repair] | None]" = weakref.WeakKeyDictionary()


def suggest(evidence: Evidence, search: Search) -> Suggestion | None:
    variant, kind = evidence.variant, evidence.symptom.kind
    if kind not in _MENDABLE or (kind != "load_error" and has_empty_input(evidence.failing)):
        return None
    if variant.graph not in _repairs:
        _repairs[variant.graph] = _mended(evidence, search)
    if (found := _repairs[variant.graph]) is None:
        return None
    verdicts = Examiner(variant.edited(found[0]), [kind], evidence.stated).verdicts(evidence.failing)
    if not all(isinstance(verdict, Pass) for verdict in verdicts.values()):
        return None
    relax = tuple(str(axis) for axis, label in search.space.labels.items() if label in variant.working.relaxed)
    return Suggestion(found[1], str(variant.working.path), relax)


def _mended(evidence: Evidence, search: Search) -> tuple[onnx.ModelProto, Repair] | None:
    variant, stated = evidence.variant, evidence.stated
    try:
        if not search.log.bases:
            mended = mend(variant, Settings(atol=stated.absolute, rtol=stated.relative), Overrides(min_dim=1))
        else:
            mended = Mender(variant, search.space, search.proof.analysis, search.log.bases[0], stated, []).mend()
    except (NoRepairError, InputError):
        return None
    return mended.variant.model, mended.repair
