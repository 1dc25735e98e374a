"""A model that can be run: the user's own, or a variant of it."""

import contextlib
import dataclasses
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.graph import Array, Graph
from hypothesis_onnx.model.signature import Port, fed_inputs, port_of
from hypothesis_onnx.model.weights import byte_size, load_into
from shapefuzz.core.settings import COMPARED_KINDS, Settings
from shapefuzz.core.targets import Target
from shapefuzz.model.working import WorkingModel, open_model
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import Program, Runner

_RANDOM_OPS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}


@dataclass(frozen=True)
class Lab:
    """What a model and all its variants share."""

    working: WorkingModel
    settings: Settings
    # Variants get a worker of their own, so that they neither evict the user's model nor take it down with them.
    main: Runner
    side: Runner
    # The compared target, and the converted file that it runs in place of the model.
    other: Runner | None = None
    converted: Program | None = None

    @property
    def waited(self) -> float:
        return self.main.waited + self.side.waited + (self.other.waited if self.other else 0)


class Variant:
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
        nodes = filter(self._is_random, self.graph.nodes.values())
        return self.graph.descendants(name for node in nodes for name in node.output)

    def _is_random(self, node: onnx.NodeProto) -> bool:
        if node.op_type == "Dropout":  # in training mode, where two runs of a small input can agree by chance
            return any(mode and self.graph.scalar(mode) != 0 for mode in node.input[2:])
        return node.op_type in _RANDOM_OPS

    def edited(self, model: onnx.ModelProto) -> "Variant":
        return Variant(model, self.lab, self.batch_axes)

    def program(self, optimise: bool = True) -> Program:
        optimise = optimise or self.runner.target.runtime != "onnxruntime"  # only there can it be turned off
        if optimise not in self._programs:
            working = self.lab.working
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
        return self.runner.run(self.program(optimise), taken, data, timeout, patience)

    def weight(self, name: str) -> Array:
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.graph.tensors[name])
        load_into(tensor, self.lab.working.folder)
        return numpy_helper.to_array(tensor)


@contextlib.contextmanager
def open_variant(path: Path, settings: Settings, stop: threading.Event) -> Iterator[Variant]:
    """The user's model with its workers, which end with the block."""
    settings = _with_usable_targets(settings)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="shapefuzz-", ignore_cleanup_errors=True))

        def runner(target: Target) -> Runner:
            return stack.enter_context(contextlib.closing(Runner(target, settings, stop)))

        main, side = runner(settings.target), runner(settings.target)
        other = runner(settings.compare) if settings.compare else None
        for early in filter(None, (main, other)):
            early.start()
        working = open_model(path, Path(scratch), settings.relax)
        file = settings.compare and settings.compare.file
        converted = Program(str(file.absolute()), file.parent.absolute()) if file else None
        yield Variant(working.graph.model, Lab(working, settings, main, side, other, converted), {})


def _with_usable_targets(settings: Settings) -> Settings:
    target, compare = settings.target, settings.compare
    if target.file:
        if compare and compare.file and compare.file.resolve() != target.file.resolve():
            raise InputError(
                "two converted files cannot be compared with each other. Compare each with the ONNX model."
            )
        # A converted file cannot be cut or traced, so it is held against the ONNX model, which can.
        target, compare = compare if compare and not compare.file else Target(), target
    if compare == target:
        raise InputError(f"both targets are {target} in one interpreter. Name the other one with --compare-python EXE.")
    if compare and compare.file and not compare.file.is_file():
        raise InputError(f"the converted file {compare.file} does not exist. Name it with --compare litert:FILE.")
    checks = settings.checks if compare else settings.checks - set(COMPARED_KINDS)
    if not checks:
        raise InputError(
            f"--checks {','.join(sorted(settings.checks))} needs a second target. Name one with --compare."
        )
    return dataclasses.replace(settings, target=target, compare=compare, checks=checks)
