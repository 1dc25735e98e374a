"""One fault as values, from the run that first showed it to all that triage concludes.

The search logs a `Fault` with one failing input. Triage shrinks that input and fills in the other fields. The reports
then put it into words, as a `Finding`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import Condition
from shapefuzz.core.causes import Cause
from shapefuzz.core.repairs import Suggestion
from shapefuzz.core.rules import Accept, Rule
from shapefuzz.core.symptoms import Identity, SecondOpinion, Symptom
from shapefuzz.core.warning_reasons import WarningReason

# A fault's identity, and whether it is a failure. A warning never stands in for a failure at the same node.
FaultKey = tuple[Identity, bool]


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


class PaddingAllowance(NamedTuple):
    """A limit counts only the positions that are not padding."""

    # The length that no input may exceed even with padding, if that lies just past the limit.
    longest: int | None
    # The id that was padded with, if the graph looks for one other than 0.
    pad_id: int | None


class Withheld(Enum):
    """Why no sizes are offered for a fault that has a rule."""

    REGROUPED = auto()
    STRETCHED = auto()
    SEVERAL_SHAPES = auto()
    SWAPPED_AXES = auto()
    UNJUDGED = auto()
    OTHER_VALUES = auto()


class ShapeSource(Enum):
    """What shows which of several shapes of one area a model was made for."""

    GRID = auto()
    CONFIG = auto()


@dataclass(frozen=True)
class Trigger:
    """What brings a fault on: sizes, values or an empty input. With the defaults, nothing is known."""

    # The sizes that avoid it. If it follows the values, they do so under the failing input's values.
    rule: Rule | None = None
    follows_values: bool = False
    # The inputs whose values select the branch that it needs, where no formula can name them, as for a float.
    branch_inputs: tuple[str, ...] = ()
    # The inputs that bring it on by being blank, also at sizes where other values are clear of it.
    blank_inputs: tuple[str, ...] = ()
    # With those values it showed at every size that was tried.
    at_any_size: bool = False
    # Other inputs with such values are clear of it.
    is_occasional: bool = False
    # Samples mix by no known rule, but the same batch is clear where the other dims are larger.
    spares_other_sizes: bool = False
    needs_empty_input: bool = False
    # Each of these dims brings it on by being empty.
    empty: tuple[str, ...] = ()
    # Each of these does so only beside some sizes of the others.
    sometimes_empty: tuple[str, ...] = ()
    # An input with all these dims empty is clear of it, though some of them are in `empty`.
    harmless_together: tuple[str, ...] = ()
    # These sizes keep to the rule, but the flags leave them out, since an axis of 1 is stretched there.
    stretched: Condition | None = None
    # Some sizes that were run, and are clear of it.
    works: tuple[Mapping[str, int], ...] = ()
    # Every shape of one area runs, so a constant that was made for one of them serves the others too.
    fixes_an_area: bool = False
    # These dims make up for each other in some other way, so that all shapes but one may run only by accident.
    traded_dims: tuple[str, ...] = ()
    # Set if `works` and `accept` keep to the one shape of that area which the model was made for.
    shape_source: ShapeSource | None = None
    accept: Accept | None = None
    withheld: Withheld | None = None
    # For each dim that is cut off, the size below which the same node works on entries that are not there.
    shortest: Mapping[str, int] = field(default_factory=dict)
    # The rule says where a node stops short of the end, but earlier windows may carry the end to it a little longer.
    starts_later: bool = False
    # The rule is that of an input without padding. A longer one may run if it is padded.
    padding_allowance: PaddingAllowance | None = None
    # Some sizes that break the rule run all the same, since the optimiser rewrites the node that would raise.
    may_run_if_optimised: bool = False
    # It shows at only some of the sizes that break this rule from the graph, and the headline says no more than that.
    broken_rule: Rule | None = None
    # At many of the sizes that break the rule the model raises, and so gives no output that could be wrong.
    may_raise_first: bool = False
    # Ordinary inputs that keep to the rule and show it all the same, since they hold other values.
    escapes: tuple[Recipe, ...] = ()
    # A stream went wrong only with a piece of at most this length, and was right with longer ones.
    short_piece: int | None = None
    # Where the values have a say, and there is no rule.
    value_limit: RoughLimit | IdLimit | None = None

    @property
    def may_show_anywhere(self) -> bool:
        """Whether nothing is known to keep clear of it, since it follows the values or showed at every size."""
        has_bounds = bool(self.rule or self.accept or self.value_limit)
        return self.at_any_size or (self.follows_values and not has_bounds)

    @property
    def when(self) -> Condition | None:
        """The sizes at which it shows, whatever the values."""
        return ~self.rule.condition if self.rule and not self.follows_values else None


@dataclass(frozen=True)
class Fault:
    """A symptom with an input that shows it. Until triage has looked into it, it is called a candidate."""

    symptom: Symptom
    # The smallest input that is known to show it.
    failing: Recipe
    # Why it is only a warning on this input. None for a failure.
    warning: WarningReason | None
    # The seconds that the search took to meet it.
    found_after: float

    # Shrinking gives the nearest input that does not show it.
    passing: Recipe | None = None
    # Shrinking ran to its end, so a missing passing input means that none was found.
    is_shrunk: bool = False

    # The rest comes from `triage/investigation.py`.
    trigger: Trigger = Trigger()
    cause: Cause | None = None
    # A verified repair under which the failing input passes.
    suggestion: Suggestion | None = None
    # In how many fresh workers it showed, and of how many, if not in all.
    comes_and_goes: tuple[int, int] | None = None
    # What the reference does with the input, where the model raises.
    opinion: SecondOpinion | None = None

    @property
    def key(self) -> FaultKey:
        return self.symptom.identity, self.warning is None

    @property
    def dims(self) -> list[str]:
        """The dims in whose sizes the failing and the passing input differ."""
        return list(self.failing.sizes_unlike(self.passing)) if self.passing else []

    @property
    def inputs(self) -> list[str]:
        """The inputs in whose values the failing and the passing input differ."""
        return list(self.failing.patterns_unlike(self.passing)) if self.passing else []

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
        passes_at_its_sizes = self.passing is not None and not self.dims
        return self.trigger.follows_values or passes_at_its_sizes or bool(self.cause and self.cause.found_nothing)
