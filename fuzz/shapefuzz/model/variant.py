"""A model that can be run: the user's own, or an edited copy of it."""

import contextlib
import copy
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from hypothesis_onnx.model.graph import SHAPE_READERS, Array, Graph, reads
from hypothesis_onnx.model.signature import Port, fed_ports, port_of
from hypothesis_onnx.model.weights import byte_size, load_into
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.semantics.values import Semantics
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import Settings
from shapefuzz.model import surgery
from shapefuzz.model.executor import Executor, open_executor
from shapefuzz.model.working import WorkingModel, open_model
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.program import HUGE_BYTES, Program
from shapefuzz.runtime.worker.thinning import Thinning

# Each holds a copy of the graph, and a worker keeps hardly more sessions than this.
_MOST_REMEMBERED = 6


class Variant:
    """A graph together with all that it takes to run it, so that checks treat the original and a copy alike.

    `model` is the graph to run, and `working` is the working copy that it is or was made from. `executor` has the
    workers, and `semantics` says what the inputs of the original mean.
    """

    def __init__(self, model: onnx.ModelProto, working: WorkingModel, executor: Executor, semantics: Semantics) -> None:
        self.model = model
        self.working = working
        self.executor = executor
        self.is_original = model is working.graph.model
        self.runner = executor.main if self.is_original else executor.side
        self._semantics = semantics
        self._thinning: Thinning | None = None
        self._programs: dict[bool, Program] = {}
        # The edits that stay loaded, the least recently used first.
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
    def semantics(self) -> Semantics:
        """What the inputs mean, as far as this variant still has them."""
        return self._semantics.within({port.name for port in self.inputs})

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
        return [node for node in self.graph.nodes.values() if self._is_random(node)]

    @cached_property
    def random_values(self) -> set[str]:
        return self.graph.descendants(name for node in self.random_nodes for name in node.output)

    def _is_random(self, node: onnx.NodeProto) -> bool:
        if node.op_type == "Dropout":  # unless its third operand says that it is not in training mode
            return any(mode and self.graph.scalar(mode) != 0 for mode in node.input[2:])
        return has_trait(node, "random")

    @property
    def is_all_random(self) -> bool:
        return all(port.name in self.random_values for port in self.outputs)

    def edited(self, model: onnx.ModelProto) -> "Variant":
        variant = Variant(model, self.working, self.executor, self._semantics)
        variant._thinning = self._thinning
        return variant

    def remembered(self, key: Hashable, edit: Callable[[], onnx.ModelProto]) -> "Variant":
        """Return an edited copy that is asked for again and again, and so should stay loaded."""
        variant = self._remembered.pop(key, None) or self.edited(edit())
        self._remembered[key] = variant
        if len(self._remembered) > _MOST_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return variant

    def ending_at(self, values: Iterable[str]) -> "Variant":
        """Return the part of the model that computes these values, with them as its outputs."""
        names = tuple(values)
        return self.remembered(names, lambda: surgery.with_outputs(self.model, names))

    def with_semantics(self, semantics: Semantics) -> "Variant":
        """Return the same model with another meaning of its inputs. It stays loaded."""
        twin = copy.copy(self)
        twin._semantics, twin._remembered = semantics, {}
        vars(twin).pop("semantics", None)
        return twin

    def with_executor(self, executor: Executor) -> "Variant":
        """Return the same model in other workers, which another thread may use."""
        return Variant(self.model, self.working, executor, self._semantics)

    def thinned(self, thinning: Thinning | None) -> "Variant":
        """Return the same model, of whose large outputs only a part comes back. So it is with its edited copies."""
        if thinning is None:
            return self
        twin = copy.copy(self)
        twin._thinning, twin._remembered = thinning, {}
        return twin

    def program(self, optimise: bool = True) -> Program:
        """The model as a worker gets it."""
        if self.runner.target.runtime != "onnxruntime":  # only there can optimisation be turned off
            optimise = True
        if optimise not in self._programs:
            self._programs[optimise] = self._make_program(optimise)
        return self._programs[optimise]

    def _make_program(self, optimise: bool) -> Program:
        """Return what a worker loads. The optimised original is the user's own file where possible, as users run it."""
        working = self.working
        is_as_users_run_it = optimise and self.is_original
        # From the user's file a runtime would copy embedded weights, which sessions otherwise share.
        as_given = is_as_users_run_it and working.runs_as_given and working.weight_bytes <= HUGE_BYTES
        return Program(
            model=str(working.path.absolute()) if as_given else self.model.SerializeToString(),
            folder=working.folder.absolute(),
            optimise=optimise,
            weight_bytes=working.weight_bytes
            if self.is_original
            else sum(map(byte_size, self.model.graph.initializer)),
            inputs=tuple(port.name for port in self.inputs),
            outputs=tuple(port.name for port in self.outputs),
            brief=not is_as_users_run_it,
        )

    def load(self, optimise: bool = True) -> Outcome:
        """Have the worker load the model now, and not with its first run."""
        return self.runner.load(self.program(optimise))

    def own_inputs(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The feed without the inputs that this variant no longer has."""
        return {port.name: feed.get(port.name) for port in self.inputs}

    def run(
        self,
        feed: Mapping[str, Any],
        data: bool = False,
        optimise: bool = True,
        timeout: float = 0,
        soft_timeout: float = 0,
        filler: int = 0,
    ) -> Outcome:
        """Run one feed. The options are those of `Runner.run`."""
        taken = self.own_inputs(feed)
        return self.executor.confirmed(
            lambda: self.runner.run(self.program(optimise), taken, data, timeout, soft_timeout, filler, self._thinning)
        )

    def weight(self, name: str) -> Array:
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.graph.tensors[name])
        load_into(tensor, self.working.folder)
        return numpy_helper.to_array(tensor)


@contextlib.contextmanager
def open_variant(path: Path, settings: Settings, stop: threading.Event) -> Iterator[Variant]:
    """Yield the user's model with its workers, which end with the block. Its semantics are not read yet."""
    with scratch_folder() as scratch, open_executor(settings, stop) as executor:
        working = open_model(path, scratch, settings.relax, settings.samples)
        yield Variant(working.graph.model, working, executor, Semantics())
