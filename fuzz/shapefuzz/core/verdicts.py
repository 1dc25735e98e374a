"""What a check concludes about one run. Conclusions are values, and only `reports` puts them into words."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

# A fault's kind and its node: the one definition of "the same fault".
# Node names are unique in the working copy, so the branch is implied.
Identity = tuple[str, str | None]
Shape = tuple[int, ...]

RAISED_KINDS = ("load_error", "error", "crash", "hang", "out_of_memory")


@dataclass(frozen=True)
class Statement:
    """A conclusion, whose fields are its facts.

    Its wording is in `reports`, unless it belongs to a check, which gives a template such as "{output!r} is empty".
    """

    TEMPLATE: ClassVar[str] = ""


class Caveat(Statement):
    """Why a fault is only a warning."""


@dataclass(frozen=True, kw_only=True)
class Symptom(Statement):
    """What is wrong with one run. Each check has subclasses of its own."""

    kind: str
    output: str | None = None
    # Where it first shows, and an earlier node that a person would fix.
    node: str | None = None
    origin: str | None = None
    # Makes it a warning whatever the input.
    caveat: Caveat | None = None

    # Whether its node gives no output when the model runs unoptimised.
    STOPS_A_TRACE: ClassVar[bool] = False

    @property
    def identity(self) -> Identity:
        return self.kind, self.node

    @property
    def manner(self) -> Hashable:
        """What stays of it from one input to the next, and through a reduction."""
        return type(self).__name__

    @property
    def is_diffuse(self) -> bool:
        """Whether it builds up over many nodes, so that the values decide at which one it first shows."""
        return False


@dataclass(frozen=True, kw_only=True)
class Raised(Symptom):
    """The runtime refused, raised, died or did not return."""

    # In the runtime's own words.
    message: str
    # They are those of a run without optimisation, since with it the error moves to another node.
    is_unoptimised: bool = False

    STOPS_A_TRACE = True

    @property
    def manner(self) -> Hashable:
        return "".join(filter(str.isalpha, self.message))


@dataclass(frozen=True)
class Pass:
    """The check was made, and saw nothing."""

    # This input could not have shown the fault, so it does not make up for others that could not be checked.
    is_trivial: bool = False


@dataclass(frozen=True)
class Fail:
    symptoms: tuple[Symptom, ...]


@dataclass(frozen=True)
class NotChecked:
    """Never to be read as a pass."""

    reason: str


Verdict = Pass | Fail | NotChecked
