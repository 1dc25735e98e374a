"""A model that can be run: the user's own, or a variant of it."""

import contextlib
import copy
import tempfile
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from hypothesis_onnx.model.graph import Array, Graph
from hypothesis_onnx.model.signature import Port, fed_inputs, port_of
from hypothesis_onnx.model.weights import byte_size, load_into
from shapefuzz.core.settings import Settings
from shapefuzz.model.executor import Executor, open_executor
from shapefuzz.model.working import WorkingModel, open_model
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import Program, Runner

_RANDOM_OPS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}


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
        self._programs: dict[bool, Program] = {}

    @cached_property
    def graph(self) -> Graph:
        return self.working.graph if self.is_original else Graph(self.model)

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(map(port_of, fed_inputs(self.model.graph)))

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(map(port_of, self.model.graph.output))

    @cached_property
    def fed_values(self) -> set[str]:
        """The values that depend on an input."""
        return self.graph.descendants(port.name for port in self.inputs)

    @cached_property
    def random_values(self) -> set[str]:
        nodes = filter(self._is_random, self.graph.nodes.values())
        return self.graph.descendants(name for node in nodes for name in node.output)

    def _is_random(self, node: onnx.NodeProto) -> bool:
        if node.op_type == "Dropout":  # in training mode, where two runs of a small input can agree by chance
            return any(mode and self.graph.scalar(mode) != 0 for mode in node.input[2:])
        return node.op_type in _RANDOM_OPS

    def edited(self, model: onnx.ModelProto) -> "Variant":
        return Variant(model, self.working, self.executor, self.batch_axes)

    def with_batch_axes(self, batch_axes: Mapping[str, int]) -> "Variant":
        """The same model, which stays loaded."""
        twin = copy.copy(self)
        twin.batch_axes = batch_axes
        return twin

    @property
    def lab(self) -> "Variant":
        return self

    @property
    def other(self) -> Runner | None:
        return self.executor.other

    def program(self, optimise: bool = True) -> Program:
        optimise = optimise or self.runner.target.runtime != "onnxruntime"  # only there can it be turned off
        if optimise not in self._programs:
            working = self.working
            as_given = optimise and self.is_original and working.runs_as_given
            model = str(working.path.absolute()) if as_given else self.model.SerializeToString()
            inputs, outputs = (tuple(port.name for port in ports) for ports in (self.inputs, self.outputs))
            weights = working.weight_bytes if self.is_original else sum(map(byte_size, self.model.graph.initializer))
            brief = not (self.is_original and optimise)
            self._programs[optimise] = Program(
                model, working.folder.absolute(), optimise, weights, inputs, outputs, brief
            )
        return self._programs[optimise]

    def run(
        self,
        feed: Mapping[str, Any],
        data: bool = False,
        optimise: bool = True,
        timeout: float = 0,
        patience: float = 0,
    ) -> Outcome:
        """Inputs that this variant no longer has are left out of the feed."""
        taken = {port.name: feed.get(port.name) for port in self.inputs}
        return self.executor.confirmed(lambda: self.runner.run(self.program(optimise), taken, data, timeout, patience))

    def weight(self, name: str) -> Array:
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.graph.tensors[name])
        load_into(tensor, self.working.folder)
        return numpy_helper.to_array(tensor)


@contextlib.contextmanager
def open_variant(path: Path, settings: Settings, stop: threading.Event) -> Iterator[Variant]:
    """The user's model with its workers, which end with the block."""
    with (
        tempfile.TemporaryDirectory(prefix="shapefuzz-", ignore_cleanup_errors=True) as scratch,
        open_executor(settings, stop) as executor,
    ):
        working = open_model(path, Path(scratch), settings.relax)
        yield Variant(working.graph.model, working, executor, {})
