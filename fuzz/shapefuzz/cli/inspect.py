from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options


@click.command(short_help="Show what a model would be fed, and why.")
@click.argument("model", type=options.PATH)
@options.together(options.ranges, options.samples, options.relax, options.runtime)
def inspect(model: Path, **flags: Any) -> int:
    """Show MODEL's inputs, the constraints on them with their reasons, and the sizes that will be tried."""
    from shapefuzz.cli.testing import plan_models
    from shapefuzz.commands.inspection import inspect_model
    from shapefuzz.core.stopping import stop_on_signals
    from shapefuzz.reports.inspections import show_inspection
    from shapefuzz.reports.screen import Screen

    with stop_on_signals() as stop:
        show_inspection(Screen(), inspect_model(model, plan_models([model], flags)[0][1], stop))
    return 0
