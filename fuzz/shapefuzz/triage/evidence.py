"""A fault in hand, ready to be run: a model, a feed that shows it, and the nearest feed that does not."""

from dataclasses import dataclass

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.compare.run import Criteria
from shapefuzz.core.faults import Pair
from shapefuzz.core.symptoms import Symptom
from shapefuzz.model.variant import Variant
from shapefuzz.search.oracle import Oracle


@dataclass(frozen=True)
class Evidence:
    variant: Variant
    criteria: Criteria
    symptom: Symptom
    failing: Feed
    passing: Feed | None

    @classmethod
    def of(cls, oracle: Oracle, pair: Pair) -> "Evidence":
        passing = oracle.space.feed(pair.passing) if pair.passing else None
        return cls(oracle.variant, oracle.checks.criteria, pair.symptom, oracle.space.feed(pair.failing), passing)
