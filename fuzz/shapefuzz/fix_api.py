"""`shapefuzz.fix`. Like the rest of the Python API, it imports the engine only when it is used."""

import os
import threading
from pathlib import Path

from shapefuzz import api
from shapefuzz.core.repairs import FixReport


def fix(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | bool = True,
    **settings: object,
) -> FixReport:
    """Write a repaired copy of a model as `shapefuzz fix` does, and return the report. Nothing is printed.

    The settings are those of `check`, such as relax=["image:0"]. A malformed setting, or a file that cannot be used,
    raises ValueError. A model that cannot be repaired does not raise: its report's status is "refused".
    """
    from shapefuzz.commands.fixing import fix_model

    ((path, chosen),) = api.plan_call(model, config, settings, "fix")
    with api._hypothesis_elsewhere():
        return fix_model(path, Path(output), chosen, lambda event: None, threading.Event())
