"""The bounded search of `shapefuzz run`."""

import math

from shapefuzz.commands.draft import Draft
from shapefuzz.commands.saving import saved_recipes
from shapefuzz.core.budget import Budget
from shapefuzz.core.settings import Settings
from shapefuzz.reports import notes
from shapefuzz.search import phases
from shapefuzz.search.searching import Search
from shapefuzz.store.corpus import Corpus


def smoke_search(search: Search, settings: Settings, draft: Draft) -> None:
    seconds = settings.time or (math.inf if settings.max_cases else phases.DEFAULT_SECONDS)
    budget = Budget(search.log.started + seconds, settings.max_cases or math.inf)
    corpus = Corpus(search.variant.working.path, settings, search.space)
    first = [*saved_recipes(search.space, settings, draft), *corpus.quick_selection()]
    draft.gap = phases.map_model(search, first, budget, budget, draft.announce)
    if not search.log.is_complete:
        draft.note(notes.cut_short("--time" if budget.left <= 0 else "--max-cases"))
    phases.search_randomly(search, budget, draft.announce)
