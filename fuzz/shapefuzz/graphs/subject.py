"""A model that can be run: the user's own, or a variant of it."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from hypothesis_onnx.graph import Array, Graph
from hypothesis_onnx.signature import Port, fed_inputs, port_of
from hypothesis_onnx.weights import load_into
from shapefuzz.graphs.working import WorkingModel, open_model
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import Program, Runner
from shapefuzz.settings import Settings

_RANDOM_OPS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}


@dataclass(frozen=True)
class Lab:
    """What a model and all its variants share."""

    working: WorkingModel
    settings: Settings
    # Variants get a worker of their own, so that they neither evict the user's model nor take it down with them.
    main: Runner
    side: Runner

    @property
    def waited(self) -> float:
        return self.main.waited + self.side.waited


class Subject:
    def __init__(self, model: onnx.ModelProto, lab: Lab, batch_axes: Mapping[str, int]) -> None:
        self.model = model
        self.lab = lab
        # The axis of each input along which samples are independent.
        self.batch_axes = batch_axes
        self.is_original = model is lab.working.graph.model
        self.runner = lab.main if self.is_original else lab.side
        self._programs: dict[bool, Program] = {}

    @cached_property
    def graph(self) -> Graph:
        return self.lab.working.graph if self.is_original else Graph(self.model)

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
        nodes = self.graph.nodes.values()
        return self.graph.descendants(name for node in nodes if node.op_type in _RANDOM_OPS for name in node.output)

    def variant(self, model: onnx.ModelProto) -> "Subject":
        return Subject(model, self.lab, self.batch_axes)

    def program(self, optimise: bool = True) -> Program:
        if optimise not in self._programs:
            working = self.lab.working
            as_given = optimise and self.is_original and working.runs_as_given
            model = str(working.path.absolute()) if as_given else self.model.SerializeToString()
            self._programs[optimise] = Program(model, working.folder, optimise, working.weight_bytes)
        return self._programs[optimise]

    def run(self, feed: Mapping[str, Any], data: bool = False, optimise: bool = True, timeout: float = 0) -> Outcome:
        """Inputs that this variant no longer has are left out of the feed."""
        taken = {port.name: feed.get(port.name) for port in self.inputs}
        return self.runner.run(self.program(optimise), taken, data, timeout)

    def weight(self, name: str) -> Array:
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.graph.tensors[name])
        load_into(tensor, self.lab.working.folder)
        return numpy_helper.to_array(tensor)


@contextlib.contextmanager
def open_subject(path: Path, settings: Settings, stop: threading.Event) -> Iterator[Subject]:
    """The user's model with its workers, which end with the block."""
    with (
        tempfile.TemporaryDirectory(prefix="shapefuzz-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(Runner(settings.target, settings, stop)) as main,
        contextlib.closing(Runner(settings.target, settings, stop)) as side,
    ):
        main.start()
        working = open_model(path, Path(scratch))
        yield Subject(working.graph.model, Lab(working, settings, main, side), {})
