"""References that say what is right: another ONNX file, Python code, or the answers that a case has stored."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from hypothesis_onnx.errors import InputError, listing
from hypothesis_onnx.inputs.samples import read_samples
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Port, fed_inputs, fed_ports
from shapefuzz.compare.references.reference import Reference
from shapefuzz.compare.tolerance import Precision, precision_of_dtypes
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant
from shapefuzz.model.working import WorkingModel
from shapefuzz.runtime.outcome import Outcome, Value
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner

# The folders of a case that hold an input, and beside it what the reference returned.
FEED_FOLDERS = ("test_data_set_0", "passing", "original")


def whole_program(working: WorkingModel, model: onnx.ModelProto, traces: bool = False) -> Program:
    """Return a model as a worker gets it, with the weights of the working model.

    With `traces`, only a sample of each output comes back, and nothing is optimised away.
    """
    folder = working.folder.absolute()
    return Program(model.SerializeToString(), folder, not traces, working.weight_bytes, brief=traces, traces=traces)


def computed_values(graph: Graph) -> list[str]:
    """The values of the main graph that depend on an input, in their order."""
    fed = graph.descendants(value.name for value in fed_inputs(graph.model.graph))
    return [name for node in graph.model.graph.node for name in node.output if name in fed]


def _inputs(graph: Graph) -> dict[str, Port]:
    return {port.name: port for port in fed_ports(graph.model.graph)}


def _output_names(graph: Graph) -> list[str]:
    return [value.name for value in graph.model.graph.output]


class _Part(NamedTuple):
    """The reference's graph, cut short at these values."""

    outputs: Sequence[str]
    program: Program


class OnnxFile(Reference):
    """Another ONNX file, such as the original of a quantised one. It runs on the CPU."""

    is_authority = True
    working: WorkingModel

    def __init__(self, runner: Runner, working: WorkingModel) -> None:
        super().__init__(runner)
        self.working = working
        self._inputs = _inputs(working.graph)
        self._program = whole_program(working, working.graph.model)
        # The part that was last asked for, which stays loaded.
        self._part: _Part | None = None

    def require_fit(self, variant: Variant) -> None:
        """Raise InputError unless the file loads, and has the model's outputs and inputs that one feed can suit."""
        ours, theirs = variant.working.graph, self.working.graph
        unread = _unread(ours) | _unread(theirs)  # a simplifier drops an input that nothing reads
        if (_inputs(ours).keys() ^ self._inputs.keys()) - unread:
            raise self._other_names("input", list(_inputs(ours)), list(self._inputs))
        if set(_output_names(ours)) != set(_output_names(theirs)):
            raise self._other_names("output", _output_names(ours), _output_names(theirs))
        for name, port in _inputs(ours).items():
            other = self._inputs.get(name)
            if other and not _can_take(other, port):
                raise InputError(
                    f"input {name!r} is {other} in the reference {self.title}, and {port} in the model, "
                    "so no input suits both. Compare with another export."
                )
        loaded = self.runner.load(self._program)
        if not loaded.ok:
            raise InputError(f"the reference {self.title} does not load: {loaded.message.rstrip('.')}. Name another.")

    def _other_names(self, side: str, ours: list[str], theirs: list[str]) -> InputError:
        return InputError(
            f"the reference {self.title} has the {side}s {listing(theirs)}, and the model has "
            f"{listing(ours)}. Export both under the same names, or wrap it as python:FILE:NAME."
        )

    def _run(self, variant: Variant, feed: Feed) -> Outcome | NotChecked:
        """Return this file's outcome on a feed.

        For a model that was cut short, its inner values of the same names stand in for outputs.
        """
        given = self._converted(feed)
        if given is None:
            return NotChecked(SkipReason.OTHER_FIXED_SIZES)
        names = [port.name for port in variant.outputs]
        if set(names) <= set(_output_names(variant.working.graph)):
            return self.runner.run(self._program, given, data=True)
        shared = [name for name in names if name in self.working.graph.producer]
        if not shared:
            return Outcome("ok")
        if self._part is None or self._part.outputs != shared:
            model = surgery.with_outputs(self.working.graph.model, shared)
            self._part = _Part(shared, whole_program(self.working, model))
        return Outcome("ok", outputs=self._run_part(self._part.program, given))

    def trace(self, variant: Variant, feed: Feed) -> Mapping[str, Value]:
        return self._run_part(self._tracing, self._converted(feed) or {})

    @cached_property
    def _tracing(self) -> Program:
        graph = self.working.graph
        return whole_program(self.working, surgery.with_outputs(graph.model, computed_values(graph)), traces=True)

    def _converted(self, feed: Feed) -> Feed | None:
        """The feed in this file's types, or None if it has other fixed sizes."""
        given = {}
        for name, port in self._inputs.items():
            value = feed.get(name)
            if name not in feed and port.container == "tensor" and not port.optional:  # nothing reads it
                value = np.zeros([size if isinstance(size, int) else 1 for size in port.shape or ()], port.dtype)
            if isinstance(value, np.ndarray):
                if port.container != "tensor" or not port.takes(value.shape):
                    return None
                value = value.astype(port.dtype, copy=False)
            given[name] = value
        return given

    def _run_part(self, program: Program, given: Feed) -> Mapping[str, Value]:
        """Run an edited copy of this file on those of the inputs that it still has, and return its outputs."""
        assert isinstance(program.model, bytes)
        taken = {value.name for value in onnx.ModelProto.FromString(program.model).graph.input}
        return self.runner.run(program, {name: given[name] for name in taken & given.keys()}, data=True).outputs


def _unread(graph: Graph) -> set[str]:
    """Return the inputs that no output depends on. A simplifier drops those, so the other file may lack them."""
    return _inputs(graph).keys() - graph.ancestors(_output_names(graph))


def _can_take(port: Port, other: Port) -> bool:
    """Whether one input can suit both, after a cast to another width."""
    kinds = [(side.container, side.is_float, side.type_name == "string") for side in (port, other)]
    return kinds[0] == kinds[1] and (other.shape is None or port.takes(other.shape))


class PythonSource(Reference):
    """A function or a torch.nn.Module. It runs in the user's working directory, where it may keep its weights."""

    is_authority = True

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._programs: dict[bool, Program] = {}

    def _program(self, variant: Variant, traces: bool = False) -> Program:
        if traces not in self._programs:
            outputs = tuple(_output_names(variant.working.graph))
            self._programs[traces] = Program("", Path.cwd(), outputs=outputs, traces=traces)
        return self._programs[traces]

    def require_fit(self, variant: Variant) -> None:
        self.runner.load(self._program(variant))

    def precision(self, variant: Variant) -> Precision:
        return precision_of_dtypes(self.runner.describe(self._program(variant)).get("types", ()))

    def _run(self, variant: Variant, feed: Feed) -> Outcome | NotChecked:
        return self._call(variant, feed, traces=False)

    def trace(self, variant: Variant, feed: Feed) -> Mapping[str, Value]:
        return self._call(variant, feed, traces=True).outputs

    def _call(self, variant: Variant, feed: Feed, traces: bool) -> Outcome:
        given = {name: _widened(feed.get(name)) for name in _inputs(variant.working.graph)}
        return self.runner.run(self._program(variant, traces), given, data=True)


def _widened(value: object) -> object:
    """Return an input in a type that plain NumPy has.

    The types that NumPy itself lacks become float32, since the source's environment may lack them too.
    """
    is_narrow = isinstance(value, np.ndarray) and value.dtype.type.__module__ != "numpy"
    return np.asarray(value, np.float32) if is_narrow else value


class StoredAnswers(Reference):
    """What a reference returned when a case was saved. This is all that a case alone can be compared with."""

    is_authority = True

    def __init__(self, runner: Runner, case: Path) -> None:
        super().__init__(runner)
        self._case = case

    @property
    def title(self) -> str:
        return "the case's stored outputs"

    def require_fit(self, variant: Variant) -> None:
        """Whether an answer is stored shows only with the input."""

    def _run(self, variant: Variant, feed: Feed) -> Outcome | NotChecked:
        """Return the outputs that the case stores beside this very feed, if it stores that feed."""
        graph = variant.working.graph
        ports = tuple(dataclasses.replace(port, shape=None) for port in _inputs(graph).values())
        outputs: dict[str, Value] = {}
        for name in FEED_FOLDERS:
            folder = self._case / name
            with contextlib.suppress(InputError):  # a reduced model may have fewer inputs
                saved = read_samples([folder], ports)[0]
                if all(_are_same(saved.get(port.name), feed.get(port.name)) for port in ports):
                    outputs.update(map(_read_answer, sorted(folder.glob("output_*.pb"))))
        if outputs.keys().isdisjoint(_output_names(graph)):
            return NotChecked(SkipReason.NO_STORED_ANSWER)
        return Outcome("ok", outputs=outputs)


def _are_same(saved: object, given: object) -> bool:
    """Whether a saved input equals a given one exactly, with NaN equal to NaN."""
    if isinstance(saved, list) and isinstance(given, list):
        return len(saved) == len(given) and all(map(_are_same, saved, given))
    if isinstance(saved, np.ndarray) and isinstance(given, np.ndarray):
        return np.array_equal(saved, given, equal_nan=saved.dtype.kind == "f")
    return type(saved) is type(given) and saved == given


def _read_answer(file: Path) -> tuple[str, Value]:
    """Return the name and the value of one stored output. Raises OSError if the file is damaged."""
    try:
        tensor = onnx.TensorProto.FromString(file.read_bytes())
        tensor.ClearField("data_location")  # a case from someone else must not name other files
        array = numpy_helper.to_array(tensor)
    except Exception as error:
        raise OSError(0, f"it is damaged ({error})", str(file)) from None
    return tensor.name, Value.of(array)
