"""All that triage concludes about one fault, as values. The reports make a `Finding` of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import Condition
from shapefuzz.core.causes import Cause
from shapefuzz.core.repairs import Suggestion
from shapefuzz.core.rules import Accept, Rule
from shapefuzz.core.symptoms import SecondOpinion, Symptom
from shapefuzz.core.warning_reasons import WarningReason


@dataclass(frozen=True)
class Pair:
    """The smallest input that was found to show a symptom, and the nearest one that does not."""

    failing: Recipe
    passing: Recipe | None
    symptom: Symptom
    # Why it is only a warning on this input. None for a failure.
    warning: WarningReason | None
    # Shrinking ran to its end, so a missing passing input means that none was found.
    finished: bool = False

    @property
    def dims(self) -> list[str]:
        """The dims whose sizes make the difference."""
        return list(self.failing.sizes_unlike(self.passing)) if self.passing else []

    @property
    def inputs(self) -> list[str]:
        """The inputs whose values make the difference."""
        return list(self.failing.patterns_unlike(self.passing)) if self.passing else []


class RoughLimit(NamedTuple):
    """With plain values a fault shows once a dim is over about this size. Other values move it."""

    label: str
    size: int


class IdLimit(NamedTuple):
    """An input may hold a placeholder id only so many times for each item of another input, such as a picture."""

    input: str
    id: int
    # The dim that counts the items.
    items: str
    per_item: int
    # Fewer ids fail too.
    is_exact: bool


@dataclass(frozen=True)
class Trigger:
    """What brings a fault on."""

    # The sizes that avoid it. If it follows the values, they do so under the failing input's values.
    rule: Rule | None = None
    follows_values: bool = False
    # The inputs whose values select the branch that it needs, where no formula can name them, as for a float.
    branch_inputs: tuple[str, ...] = ()
    # With those values it showed at every size that was tried.
    at_any_size: bool = False
    # Other inputs with such values are clear of it.
    is_occasional: bool = False
    needs_empty_input: bool = False
    # Each of these dims brings it on by being empty.
    empty: tuple[str, ...] = ()
    # The rule lets these dims be 1, but the outputs then have another size.
    broadcasts: tuple[str, ...] = ()
    # Some sizes that were run, and are clear of it.
    works: tuple[Mapping[str, int], ...] = ()
    # Several shapes run because they have the same area, so a constant that was made for one serves the others too.
    reuses_a_constant: bool = False
    accept: Accept | None = None
    # Where the values have a say, and there is no rule.
    value_limit: RoughLimit | IdLimit | None = None

    @property
    def when(self) -> Condition | None:
        """The sizes at which it shows, whatever the values."""
        return ~self.rule.condition if self.rule and not self.follows_values else None


@dataclass(frozen=True)
class Fault:
    pair: Pair
    trigger: Trigger
    cause: Cause | None = None
    # A verified repair under which the failing input passes.
    suggestion: Suggestion | None = None
    # In how many fresh workers it showed, and of how many, if not in all.
    comes_and_goes: tuple[int, int] | None = None
    # What the reference does with the input, where the model raises.
    opinion: SecondOpinion | None = None

    @property
    def symptom(self) -> Symptom:
        return self.pair.symptom

    @property
    def origin(self) -> str | None:
        """The node that a person would fix, if one is known."""
        if self.cause:
            return self.cause.node
        # The check of mixing only guesses at an origin. Where the axis analysis agrees, there is a cause.
        return None if self.symptom.kind == "batch_mixing" else self.symptom.origin

    @property
    def is_of_values(self) -> bool:
        """Whether values bring it on, so that it says nothing about any size."""
        passes_at_its_sizes = self.pair.passing is not None and not self.pair.dims
        return self.trigger.follows_values or passes_at_its_sizes or bool(self.cause and self.cause.found_nothing)
