"""Writes the repaired model to --output, and never over the files that it came from."""

import math
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.declared_ranges import carry_declared_ranges
from hypothesis_onnx.model.loading import is_text_model, read_model
from shapefuzz.model.saving import save_model, weights_file
from shapefuzz.model.variant import Variant


def require_free(output: Path, kept: Iterable[Path]) -> None:
    """Raise InputError unless a binary model and its weights can go to `output` without replacing a file in `kept`."""
    if is_text_model(output) or (output.exists() and not output.is_file()):
        raise InputError(f"--output {output} cannot hold a binary model. Name a file that ends in .onnx.")
    for file in kept:
        for written in (output, weights_file(output)):
            if written.exists() and file.exists() and written.samefile(file):
                raise InputError(f"--output {output} would overwrite {file}, which must stay. Name another file.")


def write_model(repaired: Variant, output: Path) -> None:
    """Write the model. If the original has its weights in other files, the copy gets one such file beside it."""
    working = repaired.working
    model = deepcopy(repaired.model)
    if working.relaxed:
        # The exporter's ranges refer to the inputs as they were before --relax, which only the user's file still has.
        working.require_unchanged()
        carry_declared_ranges(read_model(working.path, light=True), model)
    try:
        save_model(model, working, output, most_embedded_bytes=0 if working.weight_files else math.inf)
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}. Name another file with --output.") from None
