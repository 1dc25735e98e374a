"""The `shapefuzz` command, and the one place where errors become exit statuses."""

import contextlib
import os
import sys
import warnings

import click

from shapefuzz.cli.fix import fix
from shapefuzz.cli.fuzz import fuzz
from shapefuzz.cli.init import init
from shapefuzz.cli.inspect import inspect
from shapefuzz.cli.minimize import minimize
from shapefuzz.cli.profile import profile
from shapefuzz.cli.replay import replay
from shapefuzz.cli.run import run
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.stopping import INTERRUPTED_STATUS, Interrupted, exit_on_signals
from shapefuzz.version import __version__

_COULD_NOT_TEST = 2
# A worker's reply must not wait long for a thread that is importing. Python's default is longer than most cases take.
_SWITCH_SECONDS = 0.0003


class _InGivenOrder(click.Group):
    """Lists the commands in --help as they are given, and not by name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InGivenOrder,
    commands=[run, fuzz, replay, minimize, inspect, fix, profile, init],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit status: 0 no failure, 1 a failure that is not known, 2 could not test, 130 interrupted.",
)
@click.version_option(__version__, prog_name="shapefuzz")
def shapefuzz() -> None:
    """Find the input shapes and values that break an ONNX model.

    Start with: shapefuzz run model.onnx
    """


def main() -> None:
    """Run the command that the arguments name, and exit with its status."""
    exit_on_signals()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the worker's cores
    if not sys.warnoptions:  # NumPy warns of every overflow, and a fuzzer meets many
        warnings.simplefilter("ignore", RuntimeWarning)
    sys.setswitchinterval(_SWITCH_SECONDS)
    status = _status()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError):  # a closed pipe must not change the exit status
            stream.flush()
    os._exit(status)  # all is tidied by now, and to free every object would only take time


def _status() -> int:
    """Run the command, and return its exit status. An error is printed, and not raised."""
    try:
        # Hypothesis would otherwise leave a .hypothesis folder in the user's project.
        with scratch_folder() as scratch:
            os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = str(scratch)
            return int(shapefuzz.main(prog_name="shapefuzz", standalone_mode=False) or 0)
    except (click.Abort, Interrupted, KeyboardInterrupt):
        return INTERRUPTED_STATUS
    except Exception as error:
        with contextlib.suppress(OSError):
            _explain(error)
        return _COULD_NOT_TEST


def _explain(error: Exception) -> None:
    """Print an error. Only a bug of our own gets a traceback."""
    if isinstance(error, click.ClickException):
        error.show()
        return
    from hypothesis_onnx.errors import InputError
    from shapefuzz.reports.terminal import show_error

    if isinstance(error, InputError):
        show_error(str(error))
    elif isinstance(error, OSError):
        what = f"{error.filename} cannot be used: " if error.filename else ""
        show_error(f"{what}{error.strerror or error}. Check the path, free some space, or set TMPDIR.")
    else:
        sys.excepthook(type(error), error, error.__traceback__)
        show_error("this is a bug in shapefuzz, and no verdict on the model. Please report it with the text above.")
