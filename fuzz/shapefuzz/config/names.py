"""The names by which a model's dims and inputs can be called, and the slips that people make with them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.overrides import find_axis
from hypothesis_onnx.inputs.sizes import require_one_reading
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.inputs.ties import space_from_names
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.signature import read_inputs

# The comma or space before the next NAME=, where several were typed as one.
_NEXT_PAIR = re.compile(r"[,;\s]\s*(?=[A-Za-z_][\w.:/]*\s*=)")
_COMPARISON = re.compile(r"(.*?)\s*=?\s*([<>]|=)=(\d+)")
_DOTTED_THOUSANDS = re.compile(r"(?<!\d)([1-9]\d{0,2})\.(000)(?!\d)")
_DECIMAL_COMMA = re.compile(r"(?<![\d.])\d+,0\d+")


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

    def as_meant(self, key: str, specs: Mapping[str, str], place: str) -> dict[str, str]:
        """A table of dims or values under the model's own names. Raises InputError for what would be misread."""
        have, meant = self.dims if key == "dims" else self.inputs, {}
        for name, spec in specs.items():
            alike = [other for other in have if other.strip() == name.strip()]
            is_known = name in have or (key == "dims" and self.has_dim(name, relaxed=True))
            own = name if is_known else alike[0] if len(alike) == 1 else name.strip()
            try:
                if own not in have:
                    _require_one_pair(f"{name}={spec}")
                elif key == "values":
                    self._require_clear_values(own, spec)
            except ValueError as error:
                raise InputError(f"{place} {name}={spec}: {error}.") from None
            meant[own] = spec
        return meant

    def _require_clear_values(self, name: str, spec: str) -> None:
        port = self.space.ports[name]
        if port.type_name == "string":
            return
        if not re.search(r"\d\.\d", spec):  # whoever writes a decimal point makes lists with commas
            require_one_reading(spec)
        if port.is_float and (number := _DECIMAL_COMMA.search(spec)):
            raise ValueError(
                f"{number[0]} has two readings; write {number[0].replace(',', '.')}, or a list such as 0,5"
            )
        if not port.is_float and (number := _DOTTED_THOUSANDS.search(spec)):
            raise ValueError(f"{number[0]} has two readings; write {number[1]} or {number[1]}{number[2]}")


def _require_one_pair(written: str) -> None:
    if len(pairs := _NEXT_PAIR.split(written)) > 1 and all("=" in pair for pair in pairs):
        raise ValueError(f"that sets several names at once; give each its own flag, as in {pairs[0]} and {pairs[1]}")
    if compared := _COMPARISON.fullmatch(written):
        name, sign, size = compared.groups()
        sizes = {"<": f"1..{size}", ">": f"{size}..", "=": size}[sign]
        raise ValueError(f"it takes no comparison; write {name}={sizes}")


def read_names(model: Path) -> Names | None:
    """None for a model that cannot be read, which its own test will report."""
    try:
        return Names(space_from_names(read_inputs(read_model(model, light=True), str(model)), 0))
    except InputError:
        return None
