"""What is wrong with one run. The symptoms that only one check knows of stand in that check's file."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from hypothesis_onnx.model.signature import Declared
from shapefuzz.core.causes import Cause
from shapefuzz.core.warning_reasons import WarningReason

# A fault's kind and its node: the one definition of "the same fault".
# Node names are unique in the working copy, so the branch is implied.
Identity = tuple[str, str | None]
Shape = tuple[int, ...]

RAISED_KINDS = ("load_error", "error", "crash", "hang", "out_of_memory")
# No input brings these on or avoids them.
INPUT_INDEPENDENT = frozenset({"load_error", "interface"})


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """Its fields are its facts. Its words are in reports/symptoms.py, under its kind and the name of its class."""

    kind: str
    output: str | None = None
    # Where it first shows, and an earlier node that a person would fix.
    node: str | None = None
    origin: str | None = None
    # The graph points at this very node. Otherwise a faint difference may have been noticed only some nodes late.
    node_is_certain: bool = False
    # Set where the check itself knows why it happens.
    cause: Cause | None = None
    # Makes it a warning whatever the input.
    warning: WarningReason | None = None

    # Whether its node gives no output when the model runs unoptimised.
    STOPS_A_TRACE: ClassVar[bool] = False

    @property
    def identity(self) -> Identity:
        return self.kind, self.node

    @property
    def signature(self) -> Hashable:
        """What stays the same from one input to the next, and through a reduction."""
        return type(self).__name__

    @property
    def is_diffuse(self) -> bool:
        """Whether it builds up over many nodes, so that the values decide at which one it first shows."""
        return False

    @property
    def assumes_empty_cache(self) -> bool:
        """Whether its check empties the cache first, so that it tells nothing of longer pasts."""
        return False


@dataclass(frozen=True, kw_only=True)
class Raised(Symptom):
    """The runtime refused, raised, died or did not return."""

    # In the runtime's own words.
    message: str
    # The message is that of a run without optimisation, since with it the error moves to another node.
    is_unoptimised: bool = False
    # That other node, as the runtime calls it.
    node_if_optimised: str | None = None

    STOPS_A_TRACE = True

    @property
    def signature(self) -> Hashable:
        return "".join(filter(str.isalpha, self.message))


@dataclass(frozen=True, kw_only=True)
class Misdeclared(Symptom):
    """An output contradicts its declared shape. The search and triage hold this against the graph's own shapes."""

    kind: str = "output_shape"
    output: str
    declared: tuple[Declared, ...]
    shape: Shape
    # The axis that is wrong, and the sizes that its declaration allows. With no axis, the rank is wrong.
    axis: int | None = None
    expected: tuple[int, ...] = ()

    @property
    def signature(self) -> Hashable:
        return self.axis

    @property
    def dim(self) -> Declared:
        """What is declared for the wrong axis."""
        return None if self.axis is None else self.declared[self.axis]


class OtherSide(NamedTuple):
    """What a model was compared with."""

    title: str
    # It says what is right, as the source or the original does. A second target is merely another opinion.
    is_authority: bool


@dataclass(frozen=True)
class SecondOpinion:
    """What the other side does with an input on which the model raised."""

    other: OtherSide
    # Its error, or None if it gives a result.
    message: str | None
