"""The other side of --compare: a second target, a converted file, another ONNX file, Python code, or stored answers."""

import contextlib
import threading
from collections.abc import Iterator

from shapefuzz.compare.references.other_models import OnnxFile, PythonSource, StoredAnswers
from shapefuzz.compare.references.other_targets import ConvertedFile, SecondTarget
from shapefuzz.compare.references.reference import Reference
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import Settings
from shapefuzz.model.working import open_model
from shapefuzz.runtime.live import LiveRunner
from shapefuzz.runtime.runner import Runner

__all__ = ["Reference", "open_reference"]


@contextlib.contextmanager
def open_reference(settings: Settings, stop: threading.Event) -> Iterator[Reference | None]:
    """Yield what `settings.compare` names, with a worker that ends with the block. This alone tells the kinds apart."""
    target = settings.compare
    if target is None:
        yield None
        return
    runner_class = LiveRunner if target.function or target.answers else Runner
    with contextlib.closing(runner_class(target, settings, stop)) as runner:
        runner.start()
        if target.answers:
            yield StoredAnswers(runner, target.answers)
        elif target.runtime == "python":
            yield PythonSource(runner)
        elif target.file is None:
            yield SecondTarget(runner)
        elif target.backend.runs_converted_file:
            yield ConvertedFile(runner, target.file)
        else:
            with scratch_folder() as scratch:
                yield OnnxFile(runner, open_model(target.file, scratch))
