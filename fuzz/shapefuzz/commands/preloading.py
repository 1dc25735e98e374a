"""Imports what is needed only late in a run, while the main thread is waiting for its worker anyway."""

import contextlib
import importlib
import threading
from collections.abc import Iterator

# In the order in which they are needed: for the random cases, and then for the first finding.
_LATE_MODULES = (
    "hypothesis.strategies",
    "shapefuzz.triage.investigation",
    "shapefuzz.commands.saving",
    "jinja2",
)


@contextlib.contextmanager
def preloading() -> Iterator[None]:
    """Import in a thread, which ends with the block. Together these take about a tenth of a small model's run."""
    thread = threading.Thread(target=_import_late_modules)
    thread.start()
    try:
        yield
    finally:
        thread.join()


def _import_late_modules() -> None:
    for name in _LATE_MODULES:
        # Whatever goes wrong here goes wrong again where the module is needed, and is reported there.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
