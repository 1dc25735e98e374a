from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options


@click.command(short_help="Write what each model supports to shapefuzz.toml.")
@click.argument("models", nargs=-1, type=options.PATH, metavar="[MODEL...]")
@options.together(options.budget, options.ranges, options.samples, options.pipelines)
@options.together(options.verdicts, options.runtime, options.saving)
def init(models: tuple[Path, ...], **flags: Any) -> int:
    """Measure where each MODEL works, and write that to shapefuzz.toml as its contract.

    Wrong numbers and a dim that works at one size are not accepted for you: they are written commented out, and
    the exit status is 1. Lines that the file already has are never changed.
    """
    from shapefuzz.cli.contracting import write_contracts
    from shapefuzz.reports import github

    if flags["no_config"]:
        raise click.UsageError("init adds to a config, so it must read it. To start another, name it with --config.")
    with github.commands_off():
        return write_contracts(models, flags)
