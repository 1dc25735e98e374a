import dataclasses
from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options

# Each caller is a thread with a copy of the inputs.
_MOST_CALLERS = 256


@click.command(short_help="Measure time and memory by size, and print settings for serving.")
@click.argument("model", type=click.Path(dir_okay=False, path_type=Path, readable=False))
@options.together(options.ranges, options.samples, options.runtime, options.profile_time)
@click.option(
    "--callers",
    type=click.IntRange(1, _MOST_CALLERS),
    default=1,
    metavar="N",
    help="Measure with N requests running at once in one session.  [default: 1]",
)
@options.report_files("profile")
def profile(model: Path, callers: int, **flags: Any) -> int:
    """Measure MODEL's time and peak memory by size, and find the largest sizes that fit --memory.

    It measures the smallest, a usual and the largest input that a server should take, and ends with the settings for
    TensorRT and Triton. Give the sizes that you will serve with --dim NAME=LOW..HIGH, or fix one with --dim NAME=SIZE.
    """
    from shapefuzz.cli.testing import plan_models, write_reports
    from shapefuzz.commands.profiling import profile_model
    from shapefuzz.core.stopping import stop_on_signals
    from shapefuzz.reports import profiles
    from shapefuzz.reports.screen import Screen

    screen = Screen()
    _, configured = plan_models([model], flags)[0]
    # The time in a config is meant for a search, so only the flag counts here.
    settings = dataclasses.replace(configured, time=flags["time"])
    try:
        with stop_on_signals() as stop:
            made = profile_model(model, settings, callers, stop, lambda doing: screen.status([doing]))
    finally:
        screen.status([])
    profiles.show_profile(screen, made)
    write_reports("profile", made, flags)
    return 0
