"""Tells the inputs of ordinary use from those on which a fault is only a warning."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.dims import Generation
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import LEFT_PADDED

if TYPE_CHECKING:
    from hypothesis_onnx.inputs.space import Space

# An image that is narrower than this is no picture that anyone takes.
MOST_ASPECT_RATIO = 50
# A limit that only a larger sample reaches, as most overflows are, bites in no ordinary use.
MOST_SAMPLE_ELEMENTS = 4_000_000


@dataclass(frozen=True)
class UnusualInput:
    """What puts an input outside ordinary use.

    A "part" is an empty part of a list that is cut up, a "sliver" is a very narrow picture, and "generation" is a cache
    and new tokens that together outrun the table of positions.
    """

    kind: Literal["empty", "values", "left padding", "part", "sliver", "generation"]
    input: str | None = None
    # What its role calls the unusual values.
    values: str | None = None

    @property
    def is_empty(self) -> bool:
        return self.kind == "empty"

    @property
    def is_left_padding(self) -> bool:
        return self.kind == "left padding"


EMPTY = UnusualInput("empty")


def find_unusual(space: Space, recipe: Recipe) -> UnusualInput | None:
    """Return what puts a recipe outside ordinary use, if anything does."""
    if any(not space.dims[label].stated for label in space.empty_dims(recipe)):
        return EMPTY
    generation = space.generation
    if generation and space.runs_past_its_positions(recipe) and not _is_generation_promised(space, generation, recipe):
        return UnusualInput("generation", generation.input)

    left_padded = []
    for name, pattern in recipe.patterns.items():
        unusual_patterns = space.roles[name].unusual
        if pattern == LEFT_PADDED:
            left_padded.append(name)
        elif pattern in unusual_patterns:
            return UnusualInput("values", name, unusual_patterns[pattern])
        elif _has_empty_part(space, recipe, name):
            return UnusualInput("part", name)
    if _is_sliver(space, recipe):
        return UnusualInput("sliver")
    # Padding in front is the mildest, so anything else that is unusual outranks it.
    return UnusualInput("left padding", left_padded[0]) if left_padded else None


def _is_generation_promised(space: Space, generation: Generation, recipe: Recipe) -> bool:
    """Return whether the user's ranges, or a declared context length, let generation go as far as this recipe does.

    If so, running out of positions is a failure. Otherwise the input is unusual, and that is only a warning.
    """
    stated_sizes = {label: size for label, size in recipe.sizes.items() if space.dims[label].stated}
    if not generation.limit.holds(space.least | stated_sizes):  # the stated dims alone reach past the table
        return True
    if any(space.size(label) == generation.total for label in space.limits):  # past + new has a stated range
        return True
    for constraint in space.constraints:
        if constraint.basis is Basis.STATED and generation.past in constraint.condition.variables:
            return True
    total = recipe.sizes[generation.past] + recipe.sizes[generation.new]
    for declaration in space.declarations_in_force:
        if space.free(declaration.size) == generation.total and total <= (declaration.written.high or 0):
            return True
    return False


def _has_empty_part(space: Space, recipe: Recipe, name: str) -> bool:
    """Return whether an input that cuts another into parts leaves a part empty, or makes no part at all.

    Such an input lists the parts' lengths, as for a Split, or their offsets, as for an EmbeddingBag. Its role's dim
    counts the rows that are cut up: five offsets into three rows must leave some part without one. For any other input
    the answer is False.
    """
    role = space.roles[name]
    if role.kind not in ("parts", "offsets") or not role.dim:
        return False
    part_count = space.shapes(recipe)[name][0]
    if recipe.patterns[name] == "bounds":  # these offsets also list the end of the last part
        part_count -= 1
    return part_count < 1 or part_count > space.all_sizes(recipe)[role.dim]


def _is_sliver(space: Space, recipe: Recipe) -> bool:
    """Return whether the longest side of the pictures is over MOST_ASPECT_RATIO times the shortest that is not 0."""
    sides = [recipe.sizes[label] for label in space.sides if recipe.sizes[label]]
    return bool(sides) and max(sides) > MOST_ASPECT_RATIO * min(sides)
