from shapefuzz.commands.testing import Explore as Search
from shapefuzz.commands.testing import run_model as run_trial
from shapefuzz.core.settings import Settings

__all__ = ["Search", "Settings", "run_trial"]
