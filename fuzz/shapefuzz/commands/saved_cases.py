"""The cases that earlier runs saved for a model, which each search runs again."""

from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.search.oracle import Oracle
from shapefuzz.store import naming
from shapefuzz.store.record import case_folders, read_case


def cases_folder(oracle: Oracle) -> Path:
    settings = oracle.settings
    return settings.crashes / naming.model_folder(oracle.variant.working.path, settings.project)


def saved_recipes(oracle: Oracle) -> tuple[list[Recipe], list[str]]:
    """The recipes of saved cases whose sizes still lie inside what is tested, and why any case cannot be read."""
    recipes, problems = [], []
    for folder in case_folders([cases_folder(oracle)]):
        try:
            was = read_case(folder).recipe
        except InputError as error:
            problems.append(str(error))
            continue
        now = oracle.space.recipe(was.sizes, was.patterns, was.seed)
        if all(was.sizes.get(name, size) == size for name, size in now.sizes.items()):
            recipes.append(now)
    return recipes, problems
