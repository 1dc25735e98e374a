"""`shapefuzz minimize`: a reproducer for a failure that the user already has, with no search."""

from hypothesis_onnx.errors import InputError
from shapefuzz.commands.exploring import Exploration
from shapefuzz.commands.findings import FindingBook
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.core.budget import Budget
from shapefuzz.reports import notes
from shapefuzz.search.searching import Search


def examine_samples(search: Search, findings: FindingBook, progress: ProgressReporter) -> Exploration:
    """Put every check to the user's own inputs, and run nothing else."""
    space, model = search.oracle.space, progress.model
    if not space.samples:
        raise InputError(f"{model} loads, so its failure needs an input. Give it with --input FILE.")
    for recipe in space.sample_recipes:
        if search.attempt(recipe, Budget(), with_costly_checks=True).status == "skipped":
            raise InputError(f"{model}: that input lies outside --dim or the limits. Widen them, or raise --memory.")
    search.log.take_no_new_faults()
    candidates = search.log.candidates
    if not candidates:
        return Exploration(notes=(notes.NOTHING_TO_MINIMISE,))
    return Exploration(notes=(notes.own_input(candidates[0].failing.sizes),) if space.dims else ())
