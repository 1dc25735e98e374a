from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options


@click.command(short_help="Make a small reproducer from a failure that you already have.")
@click.argument("model", type=options.PATH)
@click.option(
    "--input",
    "inputs",
    type=options.PATH,
    metavar="FILE",
    multiple=True,
    help="The failing input, in any format of --sample. A load error needs none.",
)
@options.together(options.ranges, options.verdicts, options.runtime, options.saving, options.report_files("models"))
def minimize(model: Path, inputs: tuple[Path, ...], **flags: Any) -> int:
    """Make a small reproducer from an input on which MODEL fails. Nothing is searched first."""
    from shapefuzz.cli.testing import test_models
    from shapefuzz.commands.minimizing import examine_samples

    return test_models([model], flags | {"samples": inputs}, examine_samples)
