"""The words for symptoms and caveats."""

import dataclasses
import string
from collections.abc import Callable
from typing import Any

from hypothesis_onnx.inputs.space import MOST_ASPECT_RATIO, Oddity
from shapefuzz.checks import CHECKS
from shapefuzz.checks.check import Wording
from shapefuzz.core import faults
from shapefuzz.core.verdicts import Raised, Statement

# How a node is called, as in "Reshape 'flatten'".
Describe = Callable[[str], str]

WORDINGS = {kind: check.wording for kind, check in CHECKS.items()} | {
    "load_error": Wording("the model does not load", "is refused", "the exporter's: the graph is wrong in itself"),
    "error": Wording("the model fails", "fails"),
    "crash": Wording(
        "the process dies",
        "crashes",
        "the runtime's: whatever the input, it should raise an error and leave the process alive",
    ),
    "hang": Wording(
        "the model hangs",
        "does not return",
        "the model's if a Loop's condition never turns false, and otherwise the runtime's",
    ),
    "out_of_memory": Wording("memory runs out", "exhausts the memory"),
}
_TEMPLATES: dict[type[Statement], str] = {
    Raised: "{message}",
    faults.GuessedValues: "the values of {input!r} are only a guess; state them with --values or --sample",
    faults.SizesOfASample: "the sizes in your sample's {input!r} need not fit inputs of other shapes",
    faults.AllPadding: "it needs nothing but one special id, such as padding, in a row of {input!r}",
    faults.SpecialId: "it needs a special id, such as padding, among the tokens of {input!r}",
    faults.CountedId: "a special id must stand in {input!r} as many times as {dim} is long",
    faults.FollowsMagnitudes: "it goes away with smaller values",
    faults.NeverFinite: "no generated input gives finite results; try --sample",
    faults.NothingPassed: "no generated input passed, and this is the commonest error",
}
_ODDITIES = {
    "empty": "it needs an empty input",
    "values": "it needs {values} in {input!r}",
    "part": "it needs an empty part in {input!r}",
    "sliver": f"it shows only where the sides differ by more than {MOST_ASPECT_RATIO}:1",
    "generation": "it shows only where {input!r} counts on from the past",
}


class Filler(string.Formatter):
    """Writes a shape as [1, ?, 3], and a field marked `:node` as that node is called."""

    def __init__(self, describe: Describe = str) -> None:
        self._describe = describe

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "node":
            return self._describe(value)
        if isinstance(value, tuple | list):
            return f"[{', '.join(self.format_field(item, format_spec) for item in value)}]"
        return "?" if value is None else format(value, format_spec)


def fill(template: str, statement: Statement | Oddity) -> str:
    facts = {field.name: getattr(statement, field.name) for field in dataclasses.fields(statement)}
    return Filler().format(template, **facts)


def say(statement: Statement) -> str:
    if isinstance(statement, faults.NeedsOddInput):
        return fill(_ODDITIES[statement.oddity.kind], statement.oddity)
    return fill(statement.TEMPLATE or _TEMPLATES[type(statement)], statement)
