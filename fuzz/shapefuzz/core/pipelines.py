"""How the files of one export are used together, as plain data. The package `pipelines` works it out."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

# The command line imports this module, and must not wait for NumPy and onnx.
if TYPE_CHECKING:
    from hypothesis_onnx.model.signature import Port


class End(NamedTuple):
    """An input or an output of a file. The file is named by its path from the pipeline's folder."""

    file: str
    port: str


class Link(NamedTuple):
    """An input that is fed from another file's output, or that gets what another file's input gets."""

    source: End
    target: End


class StatedLink(NamedTuple):
    """One line of `links` in a config."""

    # Starts an error message.
    place: str
    target: Path
    input: str
    # None forbids any link to this input.
    source: Path | None
    output: str


class Aspect(enum.Enum):
    """The way in which an output does not fit an input."""

    TYPE = enum.auto()
    RANK = enum.auto()
    LAYOUT = enum.auto()
    SIZE = enum.auto()


class Misfit(NamedTuple):
    """A link whose two ends are declared in ways that contradict each other."""

    link: Link
    returned: "Port"
    taken: "Port"
    aspect: Aspect


class Feeding(enum.Enum):
    """What an input of a decoder gets in each call of a generation loop."""

    # One entry for each token of this call.
    TOKENS = enum.auto()
    # One entry for each token so far, those in the cache included.
    MASK = enum.auto()
    # The places of this call's tokens, which the loop counts.
    POSITIONS = enum.auto()
    # The same in every call, as the encoder's result is.
    CONTEXT = enum.auto()


class Switch(NamedTuple):
    """The flag of a merged decoder, and the branches of its If that are the first call and a cached step."""

    input: str
    first_branch: str
    step_branch: str


@dataclass(frozen=True)
class Loop:
    """A first decoder and its cached twin. A merged decoder is both."""

    first: str
    step: str
    switch: Switch | None
    # The input of each that takes the tokens, along its axis 1.
    tokens: str
    step_tokens: str
    # How the inputs of each are fed, but for the caches and the switch.
    first_inputs: Mapping[str, Feeding]
    step_inputs: Mapping[str, Feeding]
    # For each cache input of the step, the output that fills it: of the first decoder, and of the step before.
    caches: Mapping[str, str]
    updates: Mapping[str, str]
    # The outputs that both have, and that must agree.
    results: tuple[str, ...]

    @property
    def files(self) -> tuple[str, ...]:
        return (self.first,) if self.switch else (self.first, self.step)

    @property
    def mask(self) -> str | None:
        """The first decoder's mask for its own tokens."""
        return next((name for name, feeding in self.first_inputs.items() if feeding is Feeding.MASK), None)


class LengthDims(NamedTuple):
    """The names that a loop's number of tokens has."""

    # In the pipeline, where it counts the past and the new tokens together.
    total: str
    # In the file of the cached step. Each is None if it has no name there, or is fixed.
    past: str | None
    new: str | None


@dataclass(frozen=True)
class Pipeline:
    """Files of one folder that are tested together: which output feeds which input, and what the caller must feed."""

    folder: Path
    # In the order in which they run.
    files: tuple[str, ...]
    links: tuple[Link, ...]
    loops: tuple[Loop, ...]
    # What the caller feeds, by the input that gets it. A name that two files use for different things is changed.
    inputs: Mapping[End, "Port"]
    # For each file, what the pipeline calls those of its dims that the caller chooses.
    dims: Mapping[str, Mapping[str, str]]
    # By the file of each cached step.
    lengths: Mapping[str, LengthDims] = field(default_factory=dict)
    # In the order in which a run meets them.
    misfits: tuple[Misfit, ...] = ()

    @property
    def paths(self) -> list[Path]:
        return [self.folder / file for file in self.files]

    @property
    def ports(self) -> tuple["Port", ...]:
        """The caller's inputs, each once."""
        return tuple(dict.fromkeys(self.inputs.values()))


class Duty(enum.Enum):
    """The job of a node of a joined graph that is in no file, and does what the caller would do."""

    PASSES_ON = "passes on"
    RETURNS = "returns"
    # It fails where the runtime would refuse a value for an input.
    CHECKS_SIZES = "checks sizes"
    # It fails where a length is greater than the number of frames.
    CHECKS_LENGTHS = "checks lengths"


@dataclass(frozen=True)
class CallerNode:
    duty: Duty
    # The input or output that it is about, and what that is held against.
    port: str
    other: str = ""


class Obstacle(enum.Enum):
    """Why files are not used together. Beside each are the facts that go with it."""

    NO_LINK = enum.auto()
    AMBIGUOUS = enum.auto()  # the input, the files that could feed it
    DOES_NOT_FIT = enum.auto()  # the Misfit
    CYCLE = enum.auto()
    OTHER_EXPORT = enum.auto()  # the first decoder
    NO_TOKENS = enum.auto()  # the first decoder
    UNCLEAR_INPUT = enum.auto()  # the first decoder, the input
    FIXED_CACHE = enum.auto()  # the first decoder
    NO_COMMON_OUTPUT = enum.auto()  # the first decoder
    OPSETS = enum.auto()  # the lowest opset, the highest
    SETTING = enum.auto()  # the flag


class Separation(NamedTuple):
    """Files that are not connected although a reader may expect it."""

    files: tuple[Path, ...]
    obstacle: Obstacle
    facts: tuple[object, ...] = ()
