from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options


@click.command(short_help="Show where a model runs, and what it would be fed.")
@click.argument("model", type=options.PATH)
@options.together(options.ranges, options.samples, options.relax, options.pipelines, options.runtime)
def inspect(model: Path, **flags: Any) -> int:
    """Show MODEL's inputs, the constraints on them with their reasons, and the sizes that will be tried.

    For a folder, it shows each pipeline with its links, and each file that is in none.
    """
    from rich.text import Text

    from shapefuzz.cli.testing import open_project
    from shapefuzz.commands.inspection import inspect_model
    from shapefuzz.config.pipelines import plan_with_pipelines
    from shapefuzz.core.stopping import stop_on_signals
    from shapefuzz.reports.inspections import show_inspection
    from shapefuzz.reports.screen import Screen

    screen = Screen()
    with stop_on_signals() as stop:
        for place, (path, settings) in enumerate(plan_with_pipelines(open_project(flags), [model])):
            if place:
                screen.show([Text()])
            show_inspection(screen, inspect_model(path, settings, stop))
    return 0
