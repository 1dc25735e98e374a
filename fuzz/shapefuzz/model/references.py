"""What a model is held against, where that is not its own graph: another file, Python code, or a case's answers."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from hypothesis_onnx.errors import InputError, listing
from hypothesis_onnx.inputs.samples import read_samples
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Port, fed_inputs, port_of
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.verdicts import NotChecked
from shapefuzz.model import surgery
from shapefuzz.model.working import WorkingModel, open_model
from shapefuzz.runtime.outcome import Outcome, Value
from shapefuzz.runtime.runner import Program, Runner

# The folders of a case that hold an input, and beside it what the reference returned.
FEED_FOLDERS = ("test_data_set_0", "passing", "original")


class Reference:
    """It stays whole, whatever has been cut from the model."""

    # Its own graph, if it has one.
    working: WorkingModel | None = None

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    @property
    def title(self) -> str:
        return self.runner.target.name

    def require_fit(self, model: Graph) -> None:
        """Raises InputError unless it can stand in for this model."""

    def float_types(self, model: Graph) -> Sequence[str]:
        """The types of its weights, where it has no graph to read them from."""
        return ()

    def run(self, model: Graph, feed: Feed) -> Outcome | NotChecked:
        """Its outputs, under the model's names."""
        raise NotImplementedError

    def trace(self, model: Graph, feed: Feed) -> Mapping[str, Value]:
        """A sample of each value that it computes on the way, as far as they can be seen."""
        return {}


def _ports(graph: Graph) -> dict[str, dict[str, Port]]:
    sides = {"input": fed_inputs(graph.model.graph), "output": graph.model.graph.output}
    return {side: {value.name: port_of(value) for value in values} for side, values in sides.items()}


def whole_program(working: WorkingModel, model: onnx.ModelProto, traces: bool = False) -> Program:
    folder = working.folder.absolute()
    return Program(model.SerializeToString(), folder, not traces, working.weight_bytes, brief=traces, traces=traces)


def computed_values(graph: Graph) -> list[str]:
    """Those of the main graph that depend on an input, in their order."""
    fed = graph.descendants(value.name for value in fed_inputs(graph.model.graph))
    return [name for node in graph.model.graph.node for name in node.output if name in fed]


class Original(Reference):
    """Another ONNX file, on the CPU."""

    working: WorkingModel

    def __init__(self, runner: Runner, working: WorkingModel) -> None:
        super().__init__(runner)
        self.working = working
        self.inputs = _ports(working.graph)["input"]
        self._program = whole_program(working, working.graph.model)
        # The part that was last asked for, which stays loaded.
        self._cut: tuple[Sequence[str], Program] | None = None

    def require_fit(self, model: Graph) -> None:
        ours, theirs = _ports(model), _ports(self.working.graph)
        for side in ours:
            # A simplifier drops an input that nothing reads.
            unread = {name for graph in (model, self.working.graph) for name in _unread(graph) if side == "input"}
            if (ours[side].keys() ^ theirs[side].keys()) - unread:
                raise InputError(
                    f"the reference {self.title} has the {side}s {listing(theirs[side])}, and the model has "
                    f"{listing(ours[side])}. Export both under the same names, or wrap it as python:FILE:NAME."
                )
        for name, port in ours["input"].items():
            if (other := self.inputs.get(name)) and not _can_take(other, port):
                raise InputError(
                    f"input {name!r} is {other} in the reference {self.title}, and {port} in the model, "
                    "so no input suits both. Compare with another export."
                )
        if not (loaded := self.runner.load(self._program)).ok:
            raise InputError(f"the reference {self.title} does not load: {loaded.message.rstrip('.')}. Name another.")

    def _given(self, feed: Feed) -> Feed | None:
        given = {}
        for name, port in self.inputs.items():
            value = feed.get(name)
            if name not in feed and port.container == "tensor" and not port.optional:  # nothing reads it
                value = np.zeros([size if isinstance(size, int) else 1 for size in port.shape or ()], port.dtype)
            if isinstance(value, np.ndarray):
                if port.container != "tensor" or not port.takes(value.shape):
                    return None
                value = value.astype(port.dtype, copy=False)
            given[name] = value
        return given

    def run(self, model: Graph, feed: Feed) -> Outcome | NotChecked:
        if (given := self._given(feed)) is None:
            return NotChecked("the reference has other fixed sizes")
        return self.runner.run(self._program, given, data=True)

    def values(self, names: Sequence[str], feed: Feed) -> Mapping[str, Value]:
        """Some of its inner values, whole."""
        if self._cut is None or self._cut[0] != names:
            self._cut = names, whole_program(self.working, surgery.with_outputs(self.working.graph.model, names))
        return self._part(self._cut[1], feed)

    @cached_property
    def _tracing(self) -> Program:
        graph = self.working.graph
        return whole_program(self.working, surgery.with_outputs(graph.model, computed_values(graph)), traces=True)

    def trace(self, model: Graph, feed: Feed) -> Mapping[str, Value]:
        return self._part(self._tracing, feed)

    def _part(self, program: Program, feed: Feed) -> Mapping[str, Value]:
        assert isinstance(program.model, bytes)
        taken = {value.name for value in onnx.ModelProto.FromString(program.model).graph.input}
        given = {name: value for name, value in (self._given(feed) or {}).items() if name in taken}
        return self.runner.run(program, given, data=True).outputs


def _unread(graph: Graph) -> set[str]:
    outputs = [value.name for value in graph.model.graph.output]
    return {value.name for value in fed_inputs(graph.model.graph)} - graph.ancestors(outputs)


def _can_take(port: Port, other: Port) -> bool:
    """Whether one input can suit both, after a cast to another width."""
    kinds = [(side.container, side.is_float, side.type_name == "string") for side in (port, other)]
    return kinds[0] == kinds[1] and (other.shape is None or port.takes(other.shape))


class Source(Reference):
    """Python code. It runs in the user's working directory, where it may keep its weights."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._programs: dict[bool, Program] = {}

    def _program(self, model: Graph, traces: bool = False) -> Program:
        outputs = tuple(value.name for value in model.model.graph.output)
        return self._programs.setdefault(traces, Program("", Path.cwd(), outputs=outputs, traces=traces))

    def require_fit(self, model: Graph) -> None:
        self.runner.load(self._program(model))

    def float_types(self, model: Graph) -> Sequence[str]:
        return list(self.runner.describe(self._program(model)).get("types", ()))

    def _call(self, model: Graph, feed: Feed, traces: bool) -> Outcome:
        def widened(value: object) -> object:  # its environment may lack the types that NumPy lacks
            is_narrow = isinstance(value, np.ndarray) and value.dtype.type.__module__ != "numpy"
            return np.asarray(value, np.float32) if is_narrow else value

        given = {value.name: widened(feed.get(value.name)) for value in fed_inputs(model.model.graph)}
        return self.runner.run(self._program(model, traces), given, data=True)

    def run(self, model: Graph, feed: Feed) -> Outcome | NotChecked:
        return self._call(model, feed, traces=False)

    def trace(self, model: Graph, feed: Feed) -> Mapping[str, Value]:
        return self._call(model, feed, traces=True).outputs


class Answers(Reference):
    """What a reference returned when a case was saved. This is all that a case alone can ask for."""

    def __init__(self, runner: Runner, case: Path) -> None:
        super().__init__(runner)
        self._case = case

    @property
    def title(self) -> str:
        return "the case's stored outputs"

    def run(self, model: Graph, feed: Feed) -> Outcome | NotChecked:
        ports = tuple(dataclasses.replace(port, shape=None) for port in _ports(model)["input"].values())
        outputs: dict[str, Value] = {}
        for folder in (self._case / name for name in FEED_FOLDERS):
            with contextlib.suppress(InputError):  # a reduced model may have fewer inputs
                saved = read_samples([folder], ports)[0]
                if all(_are_same(saved.get(port.name), feed.get(port.name)) for port in ports):
                    outputs |= dict(map(_read_answer, sorted(folder.glob("output_*.pb"))))
        if outputs.keys().isdisjoint(_ports(model)["output"]):
            return NotChecked("the case stores no answer for this input and these outputs; give --compare")
        return Outcome("ok", outputs=outputs)


def _are_same(saved: object, given: object) -> bool:
    if isinstance(saved, list) and isinstance(given, list):
        return len(saved) == len(given) and all(map(_are_same, saved, given))
    if isinstance(saved, np.ndarray) and isinstance(given, np.ndarray):
        return np.array_equal(saved, given, equal_nan=saved.dtype.kind == "f")
    return type(saved) is type(given) and saved == given


def _read_answer(file: Path) -> tuple[str, Value]:
    try:
        tensor = onnx.TensorProto.FromString(file.read_bytes())
        tensor.ClearField("data_location")  # a case from someone else must not name other files
        array = numpy_helper.to_array(tensor)
    except Exception as error:
        raise OSError(0, f"it is damaged ({error})", str(file)) from None
    return tensor.name, Value.of(array)


@contextlib.contextmanager
def open_reference(runner: Runner) -> Iterator[Reference]:
    target = runner.target
    if target.answers:
        yield Answers(runner, target.answers)
    elif target.runtime == "python":
        yield Source(runner)
    else:
        assert target.file
        with scratch_folder() as scratch:
            yield Original(runner, open_model(target.file, scratch))
