"""The names by which a model's dims and inputs can be called."""

from dataclasses import dataclass
from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.overrides import find_axis
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.inputs.ties import space_from_names
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.signature import read_inputs


@dataclass(frozen=True)
class Names:
    space: Space

    @property
    def inputs(self) -> list[str]:
        return [port.name for port in self.space.inputs]

    @property
    def dims(self) -> list[str]:
        return list(dict.fromkeys([*self.space.labels.values(), *self.space.dims]))

    def has_dim(self, name: str, relaxed: bool) -> bool:
        axis = find_axis(name, self.space.inputs)
        unranked = [port.name for port in self.space.inputs if port.shape is None]
        is_axis = axis is not None and (relaxed or axis in self.space.labels)
        return name in self.dims or is_axis or name.rpartition(":")[0] in unranked


def read_names(model: Path) -> Names | None:
    """None for a model that cannot be read, which its own test will report."""
    try:
        return Names(space_from_names(read_inputs(read_model(model, light=True), str(model)), 0))
    except InputError:
        return None
