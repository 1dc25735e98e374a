"""`shapefuzz minimize`: a reproducer for a failure that the user already has, with no search."""

from hypothesis_onnx.errors import InputError
from shapefuzz.commands.draft import Draft
from shapefuzz.core.budget import Budget
from shapefuzz.core.settings import Settings
from shapefuzz.search.searching import Search


def examine_samples(search: Search, settings: Settings, draft: Draft) -> None:
    space = search.space
    if not space.samples:
        raise InputError(f"{draft.model} loads, so its failure needs an input. Give it with --input FILE.")
    for recipe in space.sample_recipes:
        if search.attempt(recipe, Budget(), thorough=True).status == "skipped":
            raise InputError(
                f"{draft.model}: that input lies outside --dim or the limits. Widen them, or raise --memory."
            )
    search.log.is_closed = True
    if search.log.suspects and space.dims:
        sizes = ", ".join(f"{name} {size}" for name, size in search.log.suspects[0].recipe.sizes.items())
        draft.note(f"Your input has {sizes}. A finding shows the smallest input that fails in the same way.")
    if not search.log.suspects:
        draft.note("That input passes every check, so there is nothing to minimise.")
