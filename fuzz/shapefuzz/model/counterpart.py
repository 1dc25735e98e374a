"""Runs a model on the compared target, and hands back its outputs under our names and in our layout."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.model.layouts import Counterpart, Order, counterparts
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
        self.program: Program = executor.converted or variant.program()

    @cached_property
    def description(self) -> Mapping[str, Any]:
        return self.runner.describe(self.program)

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

    def takes(self, feed: Feed) -> bool:
        """A dim that it fixed is a finding of its own, and not one more for each size."""
        return not self.is_converted or all(
            size in (None, feed[name].shape[axis])
            for name, other in self.inputs.items()
            for axis, size in zip(other.orders[0], other.shape or (), strict=False)
        )

    def readings(self, feed: Feed) -> Iterator[tuple[Outcome, dict[str, Any]]]:
        """Its outcome, with the layouts used. Where equal sizes leave the layout open, there is one for each choice."""
        if not self.is_converted:
            taken = {port.name: feed.get(port.name) for port in self.variant.inputs}
            yield self.runner.run(self.program, taken, data=True), {}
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
