"""The bounded search of `shapefuzz run`."""

from shapefuzz.commands.trial import Trial
from shapefuzz.core.text import count
from shapefuzz.search import phases
from shapefuzz.search.explorer import Explorer
from shapefuzz.store.corpus import Corpus


def smoke_search(trial: Trial, explorer: Explorer) -> None:
    settings = trial.settings
    seconds = phases.search_seconds(settings)
    corpus = Corpus(trial.variant.lab.working.path, settings, explorer.space)
    first = [*trial.first_recipes(), *corpus.quick_selection()]
    if unreached := phases.map_model(explorer, first, seconds, trial.announce):
        flag = "--max-cases" if explorer.budget.cases >= explorer.budget.most_cases else "--time"
        trial.notes.append(f"The search ended with {count(unreached, 'boundary case')} still to run. Raise {flag}.")
    phases.search_randomly(explorer, seconds, trial.announce)
