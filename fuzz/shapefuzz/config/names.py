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
from hypothesis_onnx.model.signature import Port, read_inputs

# The words of a formula that are no names.
WORDS_OF_FORMULAS = ("and", "or", "not", "in", "min", "max")
# The comma or space before the next NAME=, where several were typed as one.
_NEXT_PAIR = re.compile(r"[,;\s]\s*(?=[A-Za-z_][\w.:/]*\s*=)")
_COMPARISON = re.compile(r"(.*?)\s*=?\s*([<>]|=)=(\d+)")
_DOTTED_THOUSANDS = re.compile(r"(?<!\d)([1-9]\d{0,2})\.(000)(?!\d)")
_DECIMAL_COMMA = re.compile(r"(?<![\d.])\d+,0\d+")


@dataclass(frozen=True)
class Names:
    """What a flag or a config may call the dims and inputs of one model."""

    space: Space

    @property
    def inputs(self) -> list[str]:
        return [port.name for port in self.space.inputs]

    @property
    def dims(self) -> list[str]:
        return list(dict.fromkeys([*self.space.labels.values(), *self.space.dims]))

    def has_dim(self, name: str, is_relaxed: bool) -> bool:
        """Whether a name or an INPUT:AXIS can be a dynamic dim. In a relaxed model, any axis can."""
        if name in self.dims:
            return True
        axis = find_axis(name, self.space.inputs)
        if axis is not None and (is_relaxed or axis in self.space.labels):
            return True
        unranked = [port.name for port in self.space.inputs if port.shape is None]
        return name.rpartition(":")[0] in unranked

    def mentions(self, word: str) -> bool:
        """Whether a word of a formula can be, or be a part of, the name of one of its dims or inputs."""
        names = [*self.dims, *self.inputs, *self.space.plain_names.values()]
        return any(word in re.findall(r"\w+", name) for name in names)

    def as_meant(self, key: str, specs: Mapping[str, str], place: str) -> dict[str, str]:
        """Return a table of dims or values under the model's own names, which may differ in outer spaces.

        `key` is "dims" or "values". Raises InputError for what would be misread, such as `batch=1,length=8` as one
        entry.
        """
        existing = self.dims if key == "dims" else self.inputs
        meant = {}
        for name, spec in specs.items():
            is_exact = name in existing or (key == "dims" and self.has_dim(name, is_relaxed=True))
            own_name = name if is_exact else _apart_from_spaces(name, existing)
            try:
                if own_name not in existing:
                    _require_one_pair(f"{name}={spec}")
                elif key == "values":
                    self._require_clear_values(own_name, spec)
            except ValueError as error:
                raise InputError(f"{place} {name}={spec}: {error}.") from None
            meant[own_name] = spec
        return meant

    def _require_clear_values(self, name: str, spec: str) -> None:
        """Refuse numbers whose commas or dots could be read in two ways."""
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


def _apart_from_spaces(name: str, existing: list[str]) -> str:
    """The one existing name that differs only in outer spaces, or else the name without them."""
    alike = [other for other in existing if other.strip() == name.strip()]
    return alike[0] if len(alike) == 1 else name.strip()


def _require_one_pair(written: str) -> None:
    """Refuse text that is really several NAME=SPEC pairs, or a comparison."""
    pairs = _NEXT_PAIR.split(written)
    if len(pairs) > 1 and all("=" in pair for pair in pairs):
        raise ValueError(f"that sets several names at once; give each its own flag, as in {pairs[0]} and {pairs[1]}")
    if compared := _COMPARISON.fullmatch(written):
        name, sign, size = compared.groups()
        sizes = {"<": f"1..{size}", ">": f"{size}..", "=": size}[sign]
        raise ValueError(f"it takes no comparison; write {name}={sizes}")


def names_of_inputs(inputs: tuple[Port, ...]) -> Names:
    return Names(space_from_names(inputs, 0))


def read_names(model: Path) -> Names | None:
    """The names in a model file. None if it cannot be read, which the test of that model will report."""
    try:
        return names_of_inputs(read_inputs(read_model(model, light=True), str(model)))
    except InputError:
        return None
