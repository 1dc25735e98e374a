"""Adds a generation loop to a joined graph.

The caller gives all the tokens. The first decoder is called on the whole of them. It is called again on all but the
last two, and two cached steps take those, each with the cache that the call before it returned. So the first step
tests the first decoder's cache, and the second one the step's own. The search varies the number of tokens, and with
it the positions at which the steps are taken.

With fewer than three tokens the first one is repeated, so that the loop still runs. Its results are not compared then.
"""

from collections.abc import Mapping
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Port, fed_ports, port_of
from hypothesis_onnx.semantics import names
from shapefuzz.core.pipelines import CallerNode, Duty, End, Feeding, Link, Loop
from shapefuzz.model import surgery
from shapefuzz.pipelines.building import END, Caller, JoinedGraph, passing, with_checked_sizes
from shapefuzz.pipelines.layout import call_label, joined_name
from shapefuzz.pipelines.loops import growing_axis

STEPS = 2
# The calls of the loop are numbered: 0 is that on the prefix, and the steps follow. This is the call on all tokens.
_WHOLE = -1


class Given(NamedTuple):
    """A value of the joined graph, with what is declared of it."""

    value: str
    port: Port


def decoder_graphs(loop: Loop, models: Mapping[str, onnx.ModelProto]) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The first decoder and the cached step. A merged decoder is taken apart, as a runtime does for a known flag."""
    first, step, switch = models[loop.first], models[loop.step], loop.switch
    if switch is None:
        return first, step
    node = next(node.name for node in first.graph.node if node.op_type == "If" and node.input[0] == switch.input)
    first_call = surgery.inline_branches(first, {node: switch.first_branch})
    return first_call, surgery.inline_branches(step, {node: switch.step_branch})


class LoopBuilder:
    """Adds the calls of one generation loop. A `turn` is the number of a call: 0 for the prefix, and then the steps.

    `given` has what the caller or another file gives the first decoder, by its input.
    """

    def __init__(
        self, joined: JoinedGraph, loop: Loop, models: Mapping[str, onnx.ModelProto], given: Mapping[str, Given]
    ) -> None:
        self._joined, self._loop, self._given = joined, loop, given
        self.first, self._step = decoder_graphs(loop, models)
        self.whole_label = call_label(loop.first)
        self.prefix_label = call_label(loop.first, "prefix")
        self.step_labels = [call_label(loop.step, f"step{number + 1}") for number in range(STEPS)]
        # The first value that passes along each link inside the loop.
        self.passed: dict[Link, str] = {}

    def inputs_for_whole(self) -> dict[str, str]:
        """The values for the call on all tokens."""
        fed = {}
        for port in fed_ports(self.first.graph):
            if self._loop.first_inputs[port.name] is Feeding.POSITIONS:
                fed[port.name] = self._positions(passing(self._joined, self.whole_label, port.name), port, _WHOLE)
            else:
                fed[port.name] = self._context(self.whole_label, port)
        return fed

    def add_steps(self, whole_outputs: Mapping[str, str]) -> dict[str, str]:
        """Add the call on the prefix and the cached steps, and expose the results that must match `whole_outputs`.

        Returns, for the name under which each call exposes a result, the decoder's own name for that output.
        """
        loop = self._loop
        label = self.prefix_label
        fed = self._inputs(label, self.first, loop.first_inputs, turn=0)
        outputs = self._joined.add_call(label, loop.first, self.first.graph, fed)
        returned = _outputs_of(self.first)
        caches = {name: Given(outputs[output], returned[output]) for name, output in loop.caches.items()}
        sources = {name: End(loop.first, output) for name, output in loop.caches.items()}
        for name in loop.results:
            self._expose(self.whole_label, whole_outputs[name], returned[name])

        step_graph = Graph(self._step)
        for turn, label in enumerate(self.step_labels, 1):
            fed = self._inputs(label, self._step, loop.step_inputs, turn)
            for port in fed_ports(self._step.graph):
                if port.name in caches:
                    value, declared = caches[port.name]
                    self.passed.setdefault(Link(sources[port.name], End(loop.step, port.name)), value)
                    fed[port.name] = with_checked_sizes(self._joined, label, value, declared, port)
            outputs = self._joined.add_call(label, loop.step, self._step.graph, fed)
            for name in loop.results:
                self._expose(label, outputs[name], _outputs_of(self._step)[name])
            updated = self._updated_caches(label, step_graph, fed, outputs)
            caches |= updated
            sources |= {name: End(loop.step, loop.updates[name]) for name in updated}
        return {_result_name(name): name for name in loop.results}

    @property
    def _tokens(self) -> str:
        return self._given[self._loop.tokens].value

    def _context(self, label: str, port: Port) -> str:
        """Return what the first decoder is given for this input, behind a check of its fixed sizes."""
        value, declared = self._given[port.name]
        return with_checked_sizes(self._joined, label, value, declared, port)

    def _inputs(self, label: str, model: onnx.ModelProto, feedings: Mapping[str, Feeding], turn: int) -> dict[str, str]:
        """The values for a call of the loop, but for its caches."""
        fed = {}
        for port in fed_ports(model.graph):
            feeding, caller = feedings.get(port.name), passing(self._joined, label, port.name)
            if feeding is Feeding.CONTEXT:
                fed[port.name] = self._context(label, port)
            elif feeding is Feeding.POSITIONS:
                fed[port.name] = self._positions(caller, port, turn)
            elif feeding is Feeding.MASK:
                fed[port.name] = caller.add("Cast", self._mask_so_far(caller, turn), to=port.element_type)
            elif feeding is Feeding.TOKENS:
                source = self._given[port.name].value if port.name in self._given else self._tokens
                fed[port.name] = caller.add("Cast", _piece(caller, source, turn), to=port.element_type)
        return fed

    def _mask_so_far(self, caller: Caller, turn: int) -> str:
        """The caller's mask up to the end of a call, or ones if the first decoder takes none."""
        if self._loop.mask:
            return _so_far(caller, self._given[self._loop.mask].value, turn)
        length = caller.length(_so_far(caller, self._tokens, turn))
        shape = caller.add("Concat", caller.length(self._tokens, axis=0), length, axis=0)
        return caller.add("ConstantOfShape", shape, value=helper.make_tensor("one", TensorProto.INT64, [1], [1]))

    def _positions(self, caller: Caller, port: Port, turn: int) -> str:
        """Add the nodes that count the positions of a call's tokens, and return their value.

        Positions skip the padding that the mask hides. Without a batch axis they are places in the cache.
        """
        has_rows = len(port.shape or ()) == 2
        if has_rows and self._loop.mask and counts_alike(self._loop):
            mask = caller.add("Cast", self._mask_so_far(caller, turn), to=TensorProto.INT64)
            places = caller.add("Sub", caller.add("CumSum", mask, caller.constant(1)), mask)
            if turn > 0:
                places = caller.piece(places, [-1], [END])
        else:
            shape = caller.add("Shape", _so_far(caller, self._tokens, turn))
            end = caller.add("Gather", shape, caller.constant(1))
            start = caller.add("Sub", end, caller.constant(1)) if turn > 0 else caller.constant(0)
            places = caller.add("Range", start, end, caller.constant(1))
            if has_rows:
                rows = caller.add("Concat", caller.length(self._tokens, axis=0), [1], axis=0)
                places = caller.add("Expand", places, rows)
        return caller.add("Cast", places, to=port.element_type)

    def _expose(self, label: str, value: str, port: Port) -> None:
        """Make the last positions of a result an output. All of a long sequence's logits are too many to fetch."""
        caller = Caller(self._joined, label, "last", CallerNode(Duty.RETURNS, port.name))
        name = joined_name(label, _result_name(port.name))
        if label == self.whole_label and len(port.shape or ()) == 3:
            value = caller.piece(value, [-STEPS], [END])
        self._joined.add_output(caller.add("Identity", value, result=name), port.element_type)

    def _updated_caches(
        self, label: str, step: Graph, fed: Mapping[str, str], outputs: Mapping[str, str]
    ) -> dict[str, Given]:
        """Return, by cache input, the value that the next step gets from this one.

        A cache whose output depends on no input is left out: a merged decoder returns the encoder's caches as
        constants, which callers ignore.
        """
        inputs, returned = {port.name: port for port in fed_ports(step.model.graph)}, _outputs_of(step.model)
        from_inputs = step.descendants(inputs)
        updated = {}
        for name, output in self._loop.updates.items():
            if name not in inputs or output not in from_inputs:
                continue
            value, axis = outputs[output], growing_axis(inputs[name])
            is_whole = names.suggests_whole_cache(f"{output} {returned[output].shape}")
            # An output that is not computed from the old cache holds only the new entry, which the caller appends.
            if axis and not is_whole and name not in step.ancestors([output], by_value=True):
                appender = Caller(self._joined, label, "output", CallerNode(Duty.PASSES_ON, output))
                value = appender.add("Concat", fed[name], value, axis=axis)
            updated[name] = Given(value, returned[output])
        return updated


def counts_alike(loop: Loop) -> bool:
    """Whether the loop gives positions to both decoders or to neither. One that counts for itself may skip padding."""
    return (Feeding.POSITIONS in loop.first_inputs.values()) == (Feeding.POSITIONS in loop.step_inputs.values())


def _piece(caller: Caller, sequence: str, turn: int) -> str:
    """Return the part of a sequence that a call takes: all but the last tokens in turn 0, and one token in a step.

    It is never empty unless the sequence is.
    """
    if turn == 0:
        end = caller.add("Max", caller.add("Sub", caller.length(sequence), [STEPS]), [1])
        return caller.piece(sequence, [0], end)
    tokens_after = STEPS - turn
    if not tokens_after:
        return caller.piece(sequence, [-1], [END])
    # Copies of the first token go in front, so that a short sequence still has a token for this step.
    first = caller.piece(sequence, [0], [1])
    lengthened = caller.add("Concat", *[first] * tokens_after, sequence, axis=1)
    return caller.piece(lengthened, [-tokens_after - 1], [-tokens_after])


def _so_far(caller: Caller, sequence: str, turn: int) -> str:
    """The parts of a sequence that a call and those before it take."""
    if turn == _WHOLE:
        return sequence
    return caller.add("Concat", *(_piece(caller, sequence, earlier) for earlier in range(turn + 1)), axis=1)


def _result_name(output: str) -> str:
    return f"{output}/last"


def _outputs_of(model: onnx.ModelProto) -> dict[str, Port]:
    return {value.name: port_of(value) for value in model.graph.output}
