"""The bounded search of `shapefuzz run`."""

import math
import time

from shapefuzz.commands.exploring import Exploration
from shapefuzz.commands.findings import FindingBook
from shapefuzz.commands.preloading import preloading
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.commands.saved_cases import saved_recipes
from shapefuzz.core.budget import Budget
from shapefuzz.reports import notes
from shapefuzz.search import phases
from shapefuzz.search.generation import step_at_both_ends, step_through_positions
from shapefuzz.search.searching import Search
from shapefuzz.search.workload import DEFAULT_SECONDS
from shapefuzz.store.corpus import Corpus


def smoke_search(search: Search, findings: FindingBook, progress: ProgressReporter) -> Exploration:
    """Run the planned cases and then random ones, within --time and --max-cases or else the default time.

    Saved cases and a selection from the corpus are among the planned ones. Faults are left in the search's log.
    """
    oracle, settings = search.oracle, search.oracle.settings
    seconds = settings.time or (math.inf if settings.max_cases else DEFAULT_SECONDS)
    budget = Budget(search.log.started + seconds, settings.max_cases or math.inf)
    saved, said = saved_recipes(oracle)
    corpus = Corpus(oracle.variant.working.path, settings, oracle.space)

    # A pipeline's last steps can be slow. Unless the user has limited the time, they take none from the other cases.
    started = time.monotonic()
    step_at_both_ends(search, budget)
    if not settings.time:
        budget = Budget(search.log.started + seconds + time.monotonic() - started, settings.max_cases or math.inf)

    with preloading():
        mapped = phases.map_model(search, [*saved, *corpus.quick_selection()], budget, budget, progress.announce)
    if not mapped.is_complete:
        said.append(notes.cut_short("--time" if budget.left <= 0 else "--max-cases"))
    step_through_positions(search, budget)
    phases.search_randomly(search, budget, progress.announce)
    return Exploration(mapped.gap, tuple(said))
