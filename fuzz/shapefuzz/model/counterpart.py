"""Asks the compared target or the reference, and hands back its outputs under our names and in our layout."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hypothesis_onnx.inputs.space import Feed, shapes_of
from shapefuzz.core.verdicts import NotChecked
from shapefuzz.model.layouts import Counterpart, Order, counterparts
from shapefuzz.model.references import Original
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome, Value
from shapefuzz.runtime.runner import Program


class Compared:
    def __init__(self, variant: Variant) -> None:
        executor = variant.executor
        assert executor.other
        self.variant = variant
        self.runner = executor.other
        # A converted file is whole, whatever has been cut from the ONNX model.
        self.is_converted = executor.converted is not None
        self.reference = executor.reference

    @property
    def program(self) -> Program:
        return self.variant.executor.converted or self.variant.program()

    @property
    def title(self) -> str:
        return self.reference.title if self.reference else self.runner.target.title(self.runner.version)

    @property
    def there(self) -> str:
        return "in the reference" if self.reference else f"on {self.title}"

    @cached_property
    def description(self) -> Mapping[str, Any]:
        return {} if self.reference else self.runner.describe(self.program)

    @property
    def float_types(self) -> Sequence[str]:
        if self.reference:
            return self.reference.float_types(self.variant.working.graph)
        return ["float16"] if self.description.get("float16") else []

    @cached_property
    def inputs(self) -> dict[str, Counterpart]:
        return counterparts(self.variant.inputs, self.description.get("inputs", ()), self.is_converted)

    @cached_property
    def outputs(self) -> dict[str, Counterpart]:
        return counterparts(self.variant.outputs, self.description.get("outputs", ()), self.is_converted)

    @property
    def can_run(self) -> bool:
        """Whether every input of a converted file can be made from ours."""
        if not self.is_converted:
            return True
        fitting = [other for other in self.inputs.values() if other.orders]
        return self.variant.is_original and len(fitting) == len(self.description.get("inputs", ()))

    def _takes(self, feed: Feed) -> bool:
        """A dim that it fixed is a finding of its own, and not one more for each size."""
        return all(
            size in (None, feed[name].shape[axis])
            for name, other in self.inputs.items()
            for axis, size in zip(other.orders[0], other.shape or (), strict=False)
        )

    def _whole(self, feed: Feed) -> Outcome | NotChecked:
        """Each timeout costs its full length, so nothing larger is asked after the first."""
        tally, elements = self.variant.executor.tally, sum(map(math.prod, shapes_of(feed).values()))
        if elements >= tally.too_large:
            return NotChecked("it does not finish within --timeout and --memory")
        outcome = self._ask(feed)
        is_slow = self.reference is not None or self.runner.target.is_implied
        if isinstance(outcome, Outcome) and outcome.status == "hang" and is_slow:
            tally.too_large = elements
        return outcome

    def _ask(self, feed: Feed) -> Outcome | NotChecked:
        variant, whole = self.variant, self.variant.working.graph
        if self.reference is None:
            return self.runner.run(self.program, variant.own_inputs(feed), data=True)
        names = [port.name for port in variant.outputs]
        is_cut = not {value.name for value in whole.model.graph.output}.issuperset(names)
        if is_cut and isinstance(self.reference, Original):
            shared = [name for name in names if name in self.reference.working.graph.producer]
            return Outcome("ok", outputs=self.reference.values(shared, feed) if shared else {})
        return self.reference.run(whole, feed)

    def readings(self, feed: Feed) -> Iterator[tuple[Outcome | NotChecked, dict[str, Any]]]:
        """Its outcome, with the layouts used. Where equal sizes leave the layout open, there is one for each choice."""
        if not self.is_converted:
            yield self._whole(feed), {}
            return
        if not self._takes(feed):
            yield NotChecked("the converted file has other fixed sizes"), {}
            return
        for given in _choices(self.inputs):
            theirs = {
                other.name: np.ascontiguousarray(_moved(feed[name], given[name]), other.dtype).reshape(
                    _moved(feed[name], given[name]).shape
                )
                for name, other in self.inputs.items()
            }
            outcome = self.runner.run(self.program, theirs, data=True)
            for returned in _choices(self.outputs):
                outputs = {
                    name: _moved_back(outcome.outputs[self.outputs[name].name], order)
                    for name, order in (returned.items() if outcome.ok else ())
                }
                layouts = {
                    "inputs": {name: (self.inputs[name].name, order) for name, order in given.items()},
                    "outputs": {name: (self.outputs[name].name, order) for name, order in returned.items()},
                }
                yield dataclasses.replace(outcome, outputs=outputs), layouts


def _choices(ports: Mapping[str, Counterpart]) -> list[dict[str, Order]]:
    first, last = ({name: other.orders[end] for name, other in ports.items() if other.orders} for end in (0, -1))
    return [first] if first == last else [first, last]


def _moved(array: Any, order: Order) -> Any:
    return array.transpose(order) if len(order) == array.ndim else array


def _moved_back(value: Value, order: Order) -> Value:
    if value.shape is None or len(order) != len(value.shape):
        return value
    back = tuple(np.argsort(order).tolist())
    data = value.data.transpose(back) if isinstance(value.data, np.ndarray) else None
    return value._replace(shape=tuple(value.shape[axis] for axis in back), data=data)
