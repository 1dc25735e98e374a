"""Hypothesis strategies for recipes and feeds."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.inference import infer_space
from hypothesis_onnx.inputs.landmarks import sizes_to_try
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import Role
from hypothesis_onnx.inputs.samples import conform, read_samples
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.configs import Config, read_config
from hypothesis_onnx.model.declared_ranges import read_declared_ranges
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.signature import read_inputs
from hypothesis_onnx.shapes.tensors import load_steering_constants

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

# Keeps one example to a few megabytes, however many large sizes were drawn together.
MOST_ELEMENTS = 2**20
_SEEDS = 2**16
_HIGHEST_CEILING = 2**40
# With more inputs than this, those that take any floats share one draw.
_MOST_SEPARATE_INPUTS = 4
Sample = str | os.PathLike[str] | Mapping[str, Any]


def from_model(
    model: str | os.PathLike[str] | onnx.ModelProto,
    *,
    dims: Mapping[str, str | int] | None = None,
    values: Mapping[str, str | float] | None = None,
    min_dim: int = 0,
    samples: Sample | Sequence[Sample] = (),
) -> SearchStrategy[dict[str, Any]]:
    """Feeds for `InferenceSession.run`, inside the constraints that the graph shows.

    `dims` and `values` take the forms of the command line, as in `{"batch": "1..32"}` and `{"ids": "0..99"}`.
    A dim that `dims` leaves out stays inside the range that the exporter declared, if there is one.
    A sample is a file or a feed. Examples shrink towards sizes of 1 and plain values.
    bfloat16 and float8 come as `ml_dtypes` arrays, which ONNX Runtime takes only when wrapped in an `OrtValue`.
    """
    if isinstance(model, onnx.ModelProto):
        title = "the model"
        proto = onnx.ModelProto()
        proto.CopyFrom(model)  # it is normalised in place
        config = Config()
    else:
        title = os.fspath(model)
        proto = read_model(Path(model))
        load_steering_constants(proto, Path(model).parent)
        config = read_config(Path(model))
    if min_dim < 0:
        raise InputError(f"min_dim is {min_dim}. Give 0 or more.")
    samples = [samples] if isinstance(samples, str | os.PathLike | Mapping) else samples
    normalise(proto, title)
    inputs = read_inputs(proto, title)
    feeds = [conform(dict(sample), inputs, "a sample") for sample in samples if isinstance(sample, Mapping)]
    feeds += read_samples([Path(sample) for sample in samples if not isinstance(sample, Mapping)], inputs)
    overrides = Overrides(
        dims={name: str(spec) for name, spec in (dims or {}).items()},
        values={name: str(spec) for name, spec in (values or {}).items()},
        min_dim=min_dim,
        samples=tuple(feeds),
        declared=read_declared_ranges(proto),
        config=config,
    )
    space = infer_space(Graph(proto), overrides, title)
    return recipes(space, ordinary_values=True).map(space.feed)


def recipes(space: Space, ordinary_values: bool = False) -> SearchStrategy[Recipe]:
    """Recipes that the space admits, inside the declared ranges.

    With `ordinary_values`, no input is filled with extreme or odd values.
    """
    # Hypothesis takes a while to import, and most of this package's users never get this far.
    from hypothesis import strategies as st

    groups = _inputs_drawn_together(space)
    sizes = st.fixed_dictionaries({label: _sizes_of(space, label) for label in space.dims})
    choices = [_weighted_patterns(space.roles[group[0]], ordinary_values) for group in groups]
    patterns = st.tuples(*map(st.sampled_from, choices))

    def build(drawn_sizes: dict[str, int], drawn_patterns: tuple[str, ...], seed: int) -> Recipe:
        by_input: dict[str, str] = {}
        for group, pattern in zip(groups, drawn_patterns, strict=True):
            by_input.update(dict.fromkeys(group, pattern))
        return within(space, Recipe(drawn_sizes, by_input, seed), MOST_ELEMENTS)

    def is_intended(recipe: Recipe) -> bool:
        return space.admits(recipe) and not space.outside_declared(recipe)

    drawn = st.builds(build, sizes, patterns, st.integers(0, _SEEDS))
    # A draw that breaks a constraint is moved to the nearest that does not, since few would meet one by chance.
    return drawn.map(lambda recipe: space.nearest(recipe, space.intended) or recipe).filter(is_intended)


def _sizes_of(space: Space, label: str) -> SearchStrategy[int]:
    """Sizes for one dim: mostly small ones, and also those that the graph's own numbers suggest."""
    from hypothesis import strategies as st

    dim = space.dims[label]
    planned = sizes_to_try(space, label)
    anywhere = st.integers(1, max(1, planned[-1]))
    if dim.kind == "batch":
        # No st.just here: it would count as simpler than 1, and failures would shrink to it.
        likely = [st.sampled_from((1, 2, 3)), st.sampled_from((0, 32)), st.sampled_from((32, 0))]
    else:
        likely = [st.sampled_from((1, 2, 0, 32, 3)), st.integers(1, 16), st.integers(1, 70)]
    picked = st.one_of(*likely, st.sampled_from(planned), anywhere)
    # The ceiling seldom binds when drawn, but lets a size from a list shrink through the sizes between.
    return st.builds(min, picked, st.integers(1, _HIGHEST_CEILING)).map(space.intended_sizes[label].nearest)


def _weighted_patterns(role: Role, ordinary_values: bool) -> tuple[str, ...]:
    """Return the value patterns to draw from, with the likelier ones repeated."""
    usual = role.usual
    if role.optional:
        usual += ("absent",) * (len(role.usual) // 2)
    return usual if ordinary_values else usual * 2 + role.patterns


def _inputs_drawn_together(space: Space) -> list[list[str]]:
    """Group the inputs that share a draw, so that dozens of cache tensors cost one choice and shrink as one."""
    has_many = len(space.roles) > _MOST_SEPARATE_INPUTS
    groups: dict[str | tuple[str, ...], list[str]] = {}
    for name, role in space.roles.items():
        key = role.patterns if has_many and role.kind == "real" else name
        groups.setdefault(key, []).append(name)
    return list(groups.values())


def within(space: Space, recipe: Recipe, most_elements: int) -> Recipe:
    """Halve the largest dims until the feed is small enough, or can get no smaller."""
    ranges = space.intended_sizes
    while space.elements(recipe) > most_elements:
        halved = {name: ranges[name].nearest(size // 2) for name, size in recipe.sizes.items() if size > 1}
        smaller = [name for name, size in halved.items() if 0 < size < recipe.sizes[name]]
        if not smaller:
            break
        largest = max(smaller, key=halved.__getitem__)
        recipe = recipe.resized({largest: halved[largest]})
    return recipe
