"""The bounded search of `shapefuzz run`."""

from shapefuzz.engine.trial import Trial
from shapefuzz.search import phases
from shapefuzz.search.explorer import Explorer
from shapefuzz.text import count


def smoke_search(trial: Trial, explorer: Explorer) -> None:
    settings = trial.settings
    seconds = phases.search_seconds(settings)
    if unreached := phases.map_model(explorer, trial.saved_recipes(), seconds, trial.announce):
        flag = "--max-cases" if explorer.budget.cases >= explorer.budget.most_cases else "--time"
        trial.notes.append(f"The search ended with {count(unreached, 'boundary case')} still to run. Raise {flag}.")
    phases.search_randomly(explorer, seconds, trial.announce)
