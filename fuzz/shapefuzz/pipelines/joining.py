"""Joins the files of a pipeline into one model, whose inputs are those that the caller gives."""

from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from hypothesis_onnx.model.signature import Port, fed_ports, port_of
from hypothesis_onnx.semantics import names
from shapefuzz.core.pipelines import CallerNode, Duty, End, Link, Loop, Pipeline
from shapefuzz.model import surgery
from shapefuzz.pipelines.building import Caller, JoinedGraph, declared_for_caller, passing, with_checked_sizes
from shapefuzz.pipelines.fitting import one_frame
from shapefuzz.pipelines.generating import Given, LoopBuilder, counts_alike
from shapefuzz.pipelines.inputs import tokens_end
from shapefuzz.pipelines.layout import Generation, Layout, call_label, joined_name
from shapefuzz.pipelines.parts import ONNX_DOMAINS, is_plain_tensor

# From this opset on, ReduceSum takes its axes as an operand.
_AXES_AS_OPERAND = 13
# Before this version every weight had to be an input too.
_LEAST_IR_VERSION = 4


class Joined(NamedTuple):
    model: onnx.ModelProto
    layout: Layout
    # For each node of a file, the file and the name that it has there.
    origins: dict[str, tuple[str, str]]
    # The first value that passes along each link.
    passed: dict[Link, str]


def join(pipeline: Pipeline, models: Mapping[str, onnx.ModelProto], opset: int) -> Joined:
    """Return one model that calls all the files of a pipeline in turn, and passes their values along the links.

    The models are by file. They must have unique names inside them, and read the same in this opset.
    """
    joiner = _Joiner(pipeline, models, opset)
    loop_of = {file: loop for loop in pipeline.loops for file in loop.files}
    for file in pipeline.files:
        if file not in loop_of:
            joiner.add_file(file)
        elif file == loop_of[file].first:
            joiner.add_loop(loop_of[file])

    versions = {"": opset}
    functions: dict[tuple[str, str], onnx.FunctionProto] = {}
    for model in models.values():
        for entry in model.opset_import:
            if entry.domain not in ONNX_DOMAINS:
                versions[entry.domain] = max(entry.version, versions.get(entry.domain, 0))
        functions |= {(function.domain, function.name): function for function in model.functions}
    whole = onnx.ModelProto(
        ir_version=max(_LEAST_IR_VERSION, *(model.ir_version for model in models.values())),
        opset_import=[helper.make_opsetid(domain, version) for domain, version in versions.items()],
        graph=joiner.joined.graph,
        functions=functions.values(),
    )
    # An input that nothing reads stays, since that may be the very fault.
    inputs = deepcopy(list(whole.graph.input))
    surgery.prune(whole)
    surgery.refill(whole.graph.input, inputs)
    return Joined(whole, joiner.joined.layout, joiner.joined.origins, joiner.passed)


class _Joiner:
    """Adds the files of a pipeline to one graph in turn, and wires each input to the caller or to an earlier file.

    `models` has the model of each file, and `opset` is that of the joined graph.
    """

    def __init__(self, pipeline: Pipeline, models: Mapping[str, onnx.ModelProto], opset: int) -> None:
        self._pipeline, self._models = pipeline, models
        self._sources = {link.target: link.source for link in pipeline.links}
        # Several inputs may get one input of the caller. In reverse, the first of them is the one that stays.
        ends = {port: end for end, port in reversed(list(pipeline.inputs.items()))}
        self.joined = JoinedGraph([self._caller_input(ends[port], port) for port in pipeline.ports], opset)
        self.passed: dict[Link, str] = {}
        # What each input so far was given, and what each output returned.
        self._inputs: dict[End, Given] = {}
        self._outputs: dict[End, Given] = {}

    def _caller_input(self, end: End, port: Port) -> onnx.ValueInfoProto:
        """Declare an input of the joined graph.

        One that is no plain tensor copies its type from the file's input `end`.
        """
        if is_plain_tensor(port):
            return helper.make_tensor_value_info(port.name, port.element_type, port.shape)
        value = next(value for value in self._models[end.file].graph.input if value.name == end.port)
        return onnx.ValueInfoProto(name=port.name, type=value.type)

    def _given(self, file: str, port: Port) -> Given:
        """Return what an input gets, from the caller or from an earlier file, and record it for later links."""
        end = End(file, port.name)
        if end in self._pipeline.inputs:
            given = Given(self._pipeline.inputs[end].name, self._pipeline.inputs[end])
        else:
            source = self._sources[end]
            given = self._outputs.get(source) or self._inputs[source]
            self.passed[Link(source, end)] = given.value
            if frame := one_frame(file, given.port, port):
                given = Given(self._first_frame(file, given.value, port), frame)
        self._inputs[end] = given
        return given

    def _first_frame(self, file: str, value: str, port: Port) -> str:
        """Add the nodes that take the first frame of an encoder's result for a joiner, and return their value.

        The first frame is summed and not picked, which also works where the encoder returns none.
        """
        caller = passing(self.joined, call_label(file), port.name)
        frame = caller.piece(value, [0], [1])
        keeps_axis = int(len(port.shape or ()) == 3)
        if caller.opset >= _AXES_AS_OPERAND:
            return caller.add("ReduceSum", frame, [1], keepdims=keeps_axis)
        return caller.add("ReduceSum", frame, axes=[1], keepdims=keeps_axis)

    def add_file(self, file: str) -> None:
        """Add the one call of a file that is in no generation loop."""
        label, graph = call_label(file), self._models[file].graph
        fed = {}
        for port in fed_ports(graph):
            fed[port.name] = with_checked_sizes(self.joined, label, *self._given(file, port), port)
        outputs = self._call(file, graph, fed, hidden=set())
        self._check_lengths(file, graph, outputs)

    def add_loop(self, loop: Loop) -> None:
        """Add all calls of a generation loop, and note in the layout what the check of steps must know of them."""
        given = {}
        for port in fed_ports(self._models[loop.first].graph):
            end = End(loop.first, port.name)
            if end in self._pipeline.inputs or end in self._sources:
                given[port.name] = self._given(loop.first, port)
            if end in self._sources and port.name in loop.step_inputs:
                self.passed.setdefault(Link(self._sources[end], End(loop.step, port.name)), given[port.name].value)
        builder = LoopBuilder(self.joined, loop, self._models, given)
        outputs = self._call(loop.first, builder.first.graph, builder.inputs_for_whole(), set(loop.caches.values()))
        results = builder.add_steps(outputs)
        self.passed |= builder.passed
        self.joined.layout.generations.append(self._generation(loop, builder, results))

    def _generation(self, loop: Loop, builder: LoopBuilder, results: dict[str, str]) -> Generation:
        """Describe a loop that has been added: the labels of its calls, and the caller's tokens and masks."""

        def inputs_of(file: str) -> list[str]:
            return [port.name for port in fed_ports(self._models[file].graph)]

        callers = self._pipeline.inputs
        tokens = tokens_end(loop, self._sources, inputs_of)
        mask = callers.get(End(loop.first, loop.mask or ""))
        own_masks = {callers.get(End(each.first, each.mask or "")) for each in self._pipeline.loops}
        source_masks = [port.name for port in self._pipeline.ports if _hides_padding(port) and port not in own_masks]
        return Generation(
            whole=builder.whole_label,
            prefix=builder.prefix_label,
            steps=builder.step_labels,
            tokens=callers[tokens].name,
            mask=mask.name if mask else None,
            may_pad_in_front=mask is not None and _hides_padding(mask) and counts_alike(loop),
            source_masks=source_masks,
            results=results,
        )

    def _call(self, file: str, graph: onnx.GraphProto, fed: Mapping[str, str], hidden: set[str]) -> dict[str, str]:
        """Add the call of a file, and make its outputs those of the joined graph too, but for the `hidden` ones.

        The checks then see them. Returns the joined graph's value for each output.
        """
        label = call_label(file)
        outputs = self.joined.add_call(label, file, graph, fed)
        dims = self.joined.caller_dims(graph, fed)
        taken = {value.name for value in (*self.joined.graph.input, *self.joined.graph.output)}
        for value in graph.output:
            port = port_of(value)
            self._outputs[End(file, port.name)] = Given(outputs[port.name], port)
            if port.name in hidden:
                continue
            if not is_plain_tensor(port):
                self.joined.graph.output.add(name=outputs[port.name]).type.CopyFrom(value.type)
                continue
            # The copy keeps a declared shape from the next file, which in a real run sees only the value.
            name = joined_name(label, port.name) if port.name in taken else port.name
            caller = Caller(self.joined, label, "output", CallerNode(Duty.RETURNS, port.name))
            caller.add("Identity", outputs[port.name], result=name)
            self.joined.add_output(name, port.element_type, declared_for_caller(port, dims))
        return outputs

    def _check_lengths(self, file: str, graph: onnx.GraphProto, outputs: Mapping[str, str]) -> None:
        """Add nodes that fail where a file's lengths output counts more frames than the output that it passes on has.

        A caller reads as many frames as the lengths say, so it would fail there too.
        """
        linked = [port_of(value) for value in graph.output if End(file, value.name) in self._sources.values()]
        counts = [port for port in fed_ports(graph) if "int" in port.type_name and len(port.shape or ()) < 2]
        if not all(names.suggests_lengths(port.name) for port in counts):  # it may be fed more than its frames
            return
        for lengths in map(port_of, graph.output):
            measured = _measured_frames(lengths, linked)
            if measured is None:
                continue
            frames, axis = measured
            node = CallerNode(Duty.CHECKS_LENGTHS, lengths.name, frames)
            caller = Caller(self.joined, call_label(file), "frames", node)
            stated_lengths = caller.add("Cast", outputs[lengths.name], to=TensorProto.INT64)
            is_over = caller.add("Greater", stated_lengths, caller.length(outputs[frames], axis))
            # A table with one row has none for a length that is too great.
            checked = caller.add("Gather", [0], caller.add("Cast", is_over, to=TensorProto.INT64))
            self.joined.add_output(checked, TensorProto.INT64)


def _hides_padding(port: Port) -> bool:
    return names.is_attention_mask(port.name) and "int" in port.type_name and len(port.shape or ()) == 2


def _measured_frames(lengths: Port, outputs: list[Port]) -> tuple[str, int] | None:
    """Return the output whose frames a lengths output counts, with the axis of those frames. None unless both are sure.

    For `encoder_out_lens`, that is the one dynamic axis of `encoder_out` after the batch.
    """
    if not names.suggests_lengths(lengths.name) or "int" not in lengths.type_name or len(lengths.shape or ()) != 1:
        return None
    sequences = [port for port in outputs if port.is_float and len(port.shape or ()) == 3]
    named = [port for port in sequences if port.name == names.lengths_stem(lengths.name)]
    if len(named or sequences) != 1:
        return None
    (frames,) = named or sequences
    axes = [axis.position for axis, _ in frames.dynamic_axes() if axis.position > 0]
    return (frames.name, axes[0]) if len(axes) == 1 else None
