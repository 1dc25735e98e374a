"""References that run the same model elsewhere: on a second target, or as a file that was converted for one."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from shapefuzz.compare.references.ports import Counterpart, Counterparts, Order, pair_ports
from shapefuzz.compare.references.reference import Answer, Reference
from shapefuzz.compare.tolerance import Precision
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome, Value
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner


class SecondTarget(Reference):
    """Another runtime, provider or release. The CPU is one by itself whenever a device is tested."""

    follows_edits = True

    @property
    def title(self) -> str:
        return self.runner.target.title(self.runner.version)

    @property
    def may_be_slower(self) -> bool:
        return self.runner.target.is_implied

    def program(self, variant: Variant) -> Program:
        return variant.program()

    def require_fit(self, variant: Variant) -> None:
        target = self.runner.target
        if target.is_implied:  # the user did not ask for this comparison, so it is no error if it cannot be made
            return
        loaded = self.runner.load(self.program(variant))
        if not loaded.ok:
            raise InputError(
                f"{target.name} cannot load {target.file or variant.working.path}, so nothing can be compared: "
                f"{loaded.said.rstrip('.')}. Run it without --compare."
            )

    def rules_out(self, variant: Variant) -> NotChecked | None:
        """Return why a comparison that nobody asked for is left out: the model does not load on the CPU."""
        if not self.runner.target.is_implied:
            return None
        loaded = self.runner.load(self.program(variant))
        return None if loaded.ok else NotChecked(SkipReason.NO_CPU_LOAD, (loaded.said.rstrip("."),))

    def _run(self, variant: Variant, feed: Feed) -> Outcome | NotChecked:
        return self.runner.run(self.program(variant), variant.own_inputs(feed), data=True)

    def precision(self, variant: Variant) -> Precision:
        description = self.runner.describe(self.program(variant))
        if description.get("quantised"):
            return Precision.QUANTISED
        return Precision.FLOAT16 if description.get("float16") else Precision.FLOAT32

    def ports(self, variant: Variant) -> Counterparts | None:
        description = self.runner.describe(self.program(variant))
        if "inputs" not in description:
            return None
        is_converted = not self.follows_edits
        return Counterparts(
            pair_ports(variant.inputs, description["inputs"], is_converted),
            pair_ports(variant.outputs, description["outputs"], is_converted),
            len(description["inputs"]),
        )


class ConvertedFile(SecondTarget):
    """A file in another format, whose converter may have renamed inputs and outputs, and moved their channels."""

    follows_edits = False

    def __init__(self, runner: Runner, file: Path) -> None:
        super().__init__(runner)
        self._program = Program(str(file.absolute()), file.parent.absolute())

    def program(self, variant: Variant) -> Program:
        return self._program

    def rules_out(self, variant: Variant) -> NotChecked | None:
        """Return why the file cannot be compared with this variant, or None if it can.

        It can if the variant is the unedited model, and each input of the file matches one of ours in some layout.
        """
        ports = self.ports(variant)
        fitting = [other for other in ports.inputs.values() if other.orders] if ports else []
        if ports and variant.is_original and len(fitting) == ports.input_count:
            return None
        return NotChecked(SkipReason.INPUTS_DO_NOT_CONVERT)

    def _run(self, variant: Variant, feed: Feed) -> Outcome | NotChecked:
        return next(self.answers(variant, feed)).outcome

    def answers(self, variant: Variant, feed: Feed) -> Iterator[Answer]:
        """Run the feed in the file's names and layout, and yield the outcome in ours.

        Where equal sizes leave the layout open, there is an answer for each choice.
        """
        ports = self.ports(variant)
        if ports is None or self.rules_out(variant):
            yield Answer(NotChecked(SkipReason.INPUTS_DO_NOT_CONVERT))
            return
        if not _takes(ports.inputs, feed):  # a dim that it fixed is one finding, and not one more for each size
            yield Answer(NotChecked(SkipReason.OTHER_FIXED_SIZES))
            return
        for input_orders in _layout_choices(ports.inputs):
            theirs = {other.name: _moved(feed[name], input_orders[name], other) for name, other in ports.inputs.items()}
            outcome = self.runner.run(self._program, theirs, data=True)
            for output_orders in _layout_choices(ports.outputs):
                outputs = {
                    name: _moved_back(outcome.outputs[ports.outputs[name].name], order)
                    for name, order in output_orders.items()
                    if outcome.ok
                }
                layouts = {
                    "inputs": {name: (ports.inputs[name].name, order) for name, order in input_orders.items()},
                    "outputs": {name: (ports.outputs[name].name, order) for name, order in output_orders.items()},
                }
                yield Answer(dataclasses.replace(outcome, outputs=outputs), layouts)


def _takes(inputs: Mapping[str, Counterpart], feed: Feed) -> bool:
    """Whether a feed has each size that the other side's inputs fix."""
    for name, other in inputs.items():
        for axis, size in zip(other.orders[0], other.shape or (), strict=False):
            if size not in (None, feed[name].shape[axis]):
                return False
    return True


def _layout_choices(ports: Mapping[str, Counterpart]) -> list[dict[str, Order]]:
    """Return one or two choices of an order of axes for each port.

    The first has each port's likeliest order. If some ports have another order, the second has those.
    """
    first = {name: other.orders[0] for name, other in ports.items() if other.orders}
    last = {name: other.orders[-1] for name, other in ports.items() if other.orders}
    return [first] if first == last else [first, last]


def _moved(array: Array, order: Order, other: Counterpart) -> Array:
    """Return one of our inputs in the other side's order of axes, and in its type."""
    moved = array.transpose(order) if len(order) == array.ndim else array
    return moved.astype(other.dtype, order="C")


def _moved_back(value: Value, order: Order) -> Value:
    """Return one of the other side's outputs in our order of axes."""
    if value.shape is None or len(order) != len(value.shape):
        return value
    back = tuple(np.argsort(order).tolist())
    data = value.data.transpose(back) if isinstance(value.data, np.ndarray) else None
    return value._replace(shape=tuple(value.shape[axis] for axis in back), data=data)
