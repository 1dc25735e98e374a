import dataclasses
from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options


@click.command(short_help="Measure time and memory by size, and print settings for serving.")
@click.argument("model", type=click.Path(dir_okay=False, path_type=Path, readable=False))
@options.together(options.ranges, options.samples, options.runtime, options.profile_time)
@options.together(options.report_json, options.report_html)
def profile(model: Path, **flags: Any) -> int:
    """Measure MODEL's time and peak memory by size, and find the largest sizes that fit --memory.

    It prints min, opt and max shapes for trtexec and for ONNX Runtime's TensorRT provider, and a config.pbtxt for
    Triton. Fix a dim with --dim NAME=SIZE, or give the range that you will serve.
    """
    from shapefuzz.cli.testing import plan_models, write_asked_for
    from shapefuzz.commands.profiling import profile_model
    from shapefuzz.core.stopping import stop_on_signals
    from shapefuzz.reports import profiles
    from shapefuzz.reports.screen import Screen

    screen, settings = Screen(), plan_models([model], flags)[0][1]
    try:
        with stop_on_signals() as stop:
            # A config's time is that of a search.
            timed = dataclasses.replace(settings, time=flags["time"])
            made = profile_model(model, timed, stop, lambda doing: screen.status([doing]))
    finally:
        screen.status([])
    profiles.show_profile(screen, made)

    def page() -> str:
        from shapefuzz.reports.html.page import profile_page

        return profile_page(made)

    write_asked_for({"report_json": lambda: profiles.json_text(made), "report_html": page}, flags)
    return 0
