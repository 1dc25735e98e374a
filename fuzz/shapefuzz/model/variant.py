"""A model that can be run: the user's own, or a variant of it."""

import contextlib
import copy
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import msgspec
import onnx
from onnx import numpy_helper

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.inference import read_graph
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import SHAPE_READERS, Array, Graph, reads
from hypothesis_onnx.model.signature import Port, fed_ports, port_of
from hypothesis_onnx.model.weights import byte_size, load_into
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import Settings
from shapefuzz.model import surgery
from shapefuzz.model.executor import Executor, open_executor
from shapefuzz.model.working import WorkingModel, open_model
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import HUGE_BYTES, Program

_RANDOM_OPS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
# Each holds a copy of the graph, and a worker keeps hardly more sessions than this.
_MOST_REMEMBERED = 4


class Reading(Protocol):
    """What a check must know about the meaning of a model's inputs, as a dataclass of plain data."""

    @classmethod
    def of(cls, graph: Graph, space: Space, analysis: Analysis) -> Self: ...


SomeReading = TypeVar("SomeReading", bound=Reading)


class Variant:
    def __init__(
        self, model: onnx.ModelProto, working: WorkingModel, executor: Executor, batch_axes: Mapping[str, int]
    ) -> None:
        self.model = model
        self.working = working
        self.executor = executor
        # The axis of each input along which samples are independent.
        self.batch_axes = batch_axes
        self.is_original = model is working.graph.model
        self.runner = executor.main if self.is_original else executor.side
        # Those of the user's model, by their class's name. They hold for its variants, and are saved with a case.
        self.readings: dict[str, Any] = {}
        self._meaning: tuple[Space, Analysis] | None = None
        self._programs: dict[bool, Program] = {}
        self._remembered: dict[Hashable, Variant] = {}

    @cached_property
    def graph(self) -> Graph:
        return self.working.graph if self.is_original else Graph(self.model)

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        return fed_ports(self.model.graph)

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(map(port_of, self.model.graph.output))

    @cached_property
    def fed_values(self) -> set[str]:
        """The values that depend on an input."""
        return self.graph.descendants(port.name for port in self.inputs)

    @cached_property
    def data_values(self) -> set[str]:
        """The values of the main graph that depend on what an input holds, and not on its shape alone."""
        reached = {port.name for port in self.inputs}
        for node in self.model.graph.node:
            if node.op_type not in SHAPE_READERS and not reached.isdisjoint(reads(node)):
                reached.update(node.output)
        return reached

    @cached_property
    def random_nodes(self) -> list[onnx.NodeProto]:
        return list(filter(self._is_random, self.graph.nodes.values()))

    @cached_property
    def random_values(self) -> set[str]:
        return self.graph.descendants(name for node in self.random_nodes for name in node.output)

    def _is_random(self, node: onnx.NodeProto) -> bool:
        if node.op_type == "Dropout":  # in training mode, where two runs of a small input can agree by chance
            return any(mode and self.graph.scalar(mode) != 0 for mode in node.input[2:])
        return node.op_type in _RANDOM_OPS

    def edited(self, model: onnx.ModelProto) -> "Variant":
        variant = Variant(model, self.working, self.executor, self.batch_axes)
        variant.readings, variant._meaning = self.readings, self._meaning
        return variant

    def remembered(self, key: Hashable, edit: Callable[[], onnx.ModelProto]) -> "Variant":
        """An edit that is asked for again and again, and so should stay loaded."""
        variant = self._remembered.pop(key, None) or self.edited(edit())
        self._remembered = {**dict(list(self._remembered.items())[1 - _MOST_REMEMBERED :]), key: variant}
        return variant

    def ending_at(self, values: Iterable[str]) -> "Variant":
        names = tuple(values)
        return self.remembered(names, lambda: surgery.with_outputs(self.model, names))

    def reading(self, kind: type[SomeReading]) -> SomeReading:
        known = self.readings.get(kind.__name__)
        if known is None:
            self._meaning = self._meaning or read_graph(self.working.graph, Overrides(), str(self.working.path))
            known = kind.of(self.working.graph, *self._meaning)
        elif not isinstance(known, kind):  # as a case holds it
            try:
                known = msgspec.convert(known, kind)
            except msgspec.ValidationError as error:
                raise InputError(f"its case.json is damaged: {error}. Delete the case and run again.") from None
        self.readings[kind.__name__] = known
        return known

    def with_space(self, space: Space, analysis: Analysis) -> "Variant":
        twin = self.with_batch_axes(space.batch_axes)
        twin._meaning, twin.readings = (space, analysis), {}
        return twin

    def with_batch_axes(self, batch_axes: Mapping[str, int]) -> "Variant":
        """The same model, which stays loaded."""
        twin = copy.copy(self)
        twin.batch_axes, twin._remembered = batch_axes, {}
        return twin

    def program(self, optimise: bool = True) -> Program:
        optimise = optimise or self.runner.target.runtime != "onnxruntime"  # only there can it be turned off
        if optimise not in self._programs:
            working = self.working
            # From the user's file a runtime would copy embedded weights, which sessions otherwise share.
            as_given = optimise and self.is_original and working.runs_as_given and working.weight_bytes <= HUGE_BYTES
            model = str(working.path.absolute()) if as_given else self.model.SerializeToString()
            inputs, outputs = (tuple(port.name for port in ports) for ports in (self.inputs, self.outputs))
            weights = working.weight_bytes if self.is_original else sum(map(byte_size, self.model.graph.initializer))
            brief = not (self.is_original and optimise)
            self._programs[optimise] = Program(
                model, working.folder.absolute(), optimise, weights, inputs, outputs, brief
            )
        return self._programs[optimise]

    @property
    def is_all_random(self) -> bool:
        return all(port.name in self.random_values for port in self.outputs)

    def own_inputs(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The feed without the inputs that this variant no longer has."""
        return {port.name: feed.get(port.name) for port in self.inputs}

    def run(
        self,
        feed: Mapping[str, Any],
        data: bool = False,
        optimise: bool = True,
        timeout: float = 0,
        patience: float = 0,
        filler: int = 0,
    ) -> Outcome:
        taken = self.own_inputs(feed)
        return self.executor.confirmed(
            lambda: self.runner.run(self.program(optimise), taken, data, timeout, patience, filler)
        )

    def weight(self, name: str) -> Array:
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.graph.tensors[name])
        load_into(tensor, self.working.folder)
        return numpy_helper.to_array(tensor)


@contextlib.contextmanager
def open_variant(path: Path, settings: Settings, stop: threading.Event) -> Iterator[Variant]:
    """The user's model with its workers, which end with the block."""
    with scratch_folder() as scratch, open_executor(settings, stop) as executor:
        working = open_model(path, scratch, settings.relax, settings.samples)
        yield Variant(working.graph.model, working, executor, {})
