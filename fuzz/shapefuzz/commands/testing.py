"""The test of one model, from opening it to its report. Each command brings its own way to explore."""

import contextlib
import threading
import traceback
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.errors import InputError
from shapefuzz.commands.exploring import Exploration, Explore
from shapefuzz.commands.findings import FindingBook
from shapefuzz.commands.opening import open_subject, with_usable_targets
from shapefuzz.commands.pipelines import as_pipeline_report
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.commands.reporting import model_report, untested_report
from shapefuzz.commands.starting import start_search
from shapefuzz.commands.targeting import targets_title
from shapefuzz.compare.references import Reference
from shapefuzz.core.events import Finished, Listener
from shapefuzz.core.faults import Fault
from shapefuzz.core.results import ModelReport
from shapefuzz.core.settings import Settings
from shapefuzz.core.severity import Hindrance, Untested
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.model.variant import Variant
from shapefuzz.search.proof import Proof

# Enough of a traceback to find a bug by, and little enough for one line.
_FRAMES_SHOWN = 6


class Tested(NamedTuple):
    report: ModelReport
    # By id, the fault of each finding that leads its group.
    faults: dict[str, Fault]
    # What the graph and the runs say about sizes. There is none if no input ran.
    proof: Proof | None = None


def run_model(
    path: Path, settings: Settings, explore: Explore, listener: Listener, stop: threading.Event
) -> ModelReport:
    """Test one model, and tell the listener that it is finished. `examine_model` gives the faults and the proof too."""
    report = examine_model(path, settings, explore, listener, stop).report
    listener(Finished(report))
    return report


def examine_model(
    path: Path, settings: Settings, explore: Explore, listener: Listener, stop: threading.Event
) -> Tested:
    """Open and test one model, and return its report with the faults and the proof behind it.

    Whatever goes wrong becomes an untested report that keeps its findings, so that other models still run.
    """
    progress = ProgressReporter(str(path), listener)
    book = FindingBook(settings, progress)
    target = ""
    try:
        settings = with_usable_targets(settings)
        with open_subject(path, settings, stop) as (variant, reference):
            progress.announce("loading")
            target = targets_title(variant, reference)
            if settings.pipeline:
                from shapefuzz.commands.misfits import misfit_report  # a single file needs none of its imports

                if broken := misfit_report(variant, settings, progress):
                    return Tested(as_pipeline_report(broken, settings), {})
            return _test(variant, reference, settings, explore, book, progress)
    except OSError:  # such as a full disk, which is no better for the next model
        raise
    except Exception as error:
        report = untested_report(str(path), settings, _hindrance(error), stop.is_set(), book.findings(), target)
        return Tested(as_pipeline_report(report, settings), book.faults)


def _test(
    variant: Variant,
    reference: Reference | None,
    settings: Settings,
    explore: Explore,
    book: FindingBook,
    progress: ProgressReporter,
) -> Tested:
    """Search an opened model, turn what was found into saved findings, and make the report."""
    start = start_search(variant, reference, settings, progress)
    search, exploration = start.search, Exploration()
    with contextlib.closing(search.background):
        with contextlib.suppress(Interrupted, OutOfTime):
            if search.oracle.bases:
                exploration = explore(search, book, progress)
        with search.log.paused():
            book.settle(search)
            book.add_unconfirmed_suspects(search)
    variant.working.require_unchanged()
    report = model_report(progress.model, start, exploration, book)
    proof = search.oracle.proof if search.oracle.bases else None
    return Tested(as_pipeline_report(report, settings, variant.working, proof), book.faults, proof)


def _hindrance(error: Exception) -> Untested:
    """Return why a model is untested after this exception. One that we did not expect is a bug of ours."""
    if isinstance(error, InputError):
        return Untested(Hindrance.CANNOT_TEST, (str(error),))
    if isinstance(error, Interrupted):
        return Untested(Hindrance.STOPPED_EARLY)
    frames = traceback.extract_tb(error.__traceback__)[-_FRAMES_SHOWN:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return Untested(Hindrance.INTERNAL_ERROR, (error, places))
