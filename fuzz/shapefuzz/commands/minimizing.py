"""`shapefuzz minimize`: a reproducer for a failure that the user already has, with no search."""

import math

from hypothesis_onnx.errors import InputError
from shapefuzz.commands.trial import Trial
from shapefuzz.search.explorer import Explorer


def examine_samples(trial: Trial, explorer: Explorer) -> None:
    space = explorer.space
    if not space.samples:
        raise InputError(f"{trial.name} loads, so its failure needs an input. Give it with --input FILE.")
    explorer.budget.seconds = math.inf
    for index in range(len(space.samples)):
        recipe = space.sample_recipe(index)
        if explorer.attempt(recipe, thorough=True).status == "skipped":
            raise InputError(
                f"{trial.name}: that input lies outside --dim or the limits. Widen them, or raise --memory."
            )
    if explorer.suspects and space.dims:
        sizes = ", ".join(f"{name} {size}" for name, size in explorer.suspects[0].recipe.sizes.items())
        trial.notes.append(f"Your input has {sizes}. A finding shows the smallest input that fails in the same way.")
    if not explorer.suspects:
        trial.notes.append("That input passes every check, so there is nothing to minimise.")
