import os
from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options
from shapefuzz.runtime.launching import ForkServer


@click.command(short_help="Smoke-test models, and save a reproducer for each finding.")
@click.argument("models", nargs=-1, type=options.PATH, metavar="[MODEL...]")
@options.together(options.budget, options.ranges, options.samples, options.relax, options.pipelines)
@options.together(options.verdicts, options.runtime, options.saving, options.report_files("models"))
def run(models: tuple[Path, ...], **flags: Any) -> int:
    """Smoke-test each MODEL, or the models in a folder, and save a reproducer for each finding.

    Files that feed each other, such as an encoder and its decoders, are tested as one model.
    With no MODEL, it tests those that shapefuzz.toml lists.
    With no flags it runs a fixed plan of cases, which for a small model takes a few seconds.
    """
    # With glibc, workers then get large tensors in huge pages, which takes a sixth off a large model's run.
    # `profile` does without, since it must measure memory as the user's own process would have it.
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    with ForkServer.ready("onnxruntime"):
        from shapefuzz.cli.testing import test_models
        from shapefuzz.commands.smoke import smoke_search

        return test_models(models, flags, smoke_search, note_stale=True)
