"""Opens a model and what it is compared with, and says what the settings mean for its targets and checks."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.errors import InputError
from shapefuzz.checks import KINDS, REFERENCE_KINDS
from shapefuzz.compare.references import Reference, open_reference
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import NOTHING, Target
from shapefuzz.model.variant import Variant, open_variant
from shapefuzz.pipelines.working import open_pipeline


class Subject(NamedTuple):
    variant: Variant
    reference: Reference | None


@contextlib.contextmanager
def open_subject(path: Path, settings: Settings, stop: threading.Event) -> Iterator[Subject]:
    """Open a model or a pipeline, with its reference if it has one.

    The settings must have been through `with_usable_targets`. All workers end with the block.
    """
    with open_model_or_pipeline(path, settings, stop) as variant, open_reference(settings, stop) as reference:
        if reference:
            variant.executor.share_memory(also=[reference.runner])
        yield Subject(variant, reference)


def open_model_or_pipeline(
    path: Path, settings: Settings, stop: threading.Event
) -> contextlib.AbstractContextManager[Variant]:
    if settings.pipeline:
        return open_pipeline(settings.pipeline, settings, stop)
    return open_variant(path, settings, stop)


def with_usable_targets(settings: Settings) -> Settings:
    """Return the settings with the target, the reference and the checks as they will really be used.

    A device is compared with the CPU unless the user says otherwise, and a converted file always becomes the compared
    side. Raises InputError for a combination that cannot work.
    """
    target, compare = settings.target, settings.compare
    if target.runtime == NOTHING or target.backend.is_reference:
        raise InputError(f"--target {target} is nothing that the model can run on. Give it to --compare.")
    wanted = frozenset(filter(settings.wants, KINDS))
    if compare and compare.runtime == NOTHING:
        compare = None
    elif compare is None and target.is_accelerated and "target_mismatch" in wanted:
        compare = Target(is_implied=True)  # a device returns numbers where the CPU refuses
    if target.file:
        target, compare = _onnx_side_for(target, compare), target
    if compare == target:
        raise InputError(f"both targets are {target} in one interpreter. Name the other one with --compare-python EXE.")
    if compare and compare.file and not compare.file.is_file():
        what = "reference" if compare.backend.is_reference else "converted file"
        raise InputError(f"the {what} {compare.file} does not exist. Check the path in --compare {compare}.")
    checks = wanted if compare else wanted - REFERENCE_KINDS
    if not checks:
        raise InputError(f"--checks {','.join(sorted(wanted))} needs a second target. Name one with --compare.")
    return dataclasses.replace(settings, target=target, compare=compare, checks=checks)


def _onnx_side_for(converted: Target, compare: Target | None) -> Target:
    """Return the target that runs the ONNX model, when the user has given a converted file as the target.

    A converted file cannot be cut or traced, so it is held against the ONNX model, which can. Raises InputError.
    """
    if compare is None:
        return Target()
    if compare.backend.is_reference:
        raise InputError("a converted file is compared with the ONNX model alone. Leave out --compare.")
    if compare.file is None:
        return compare
    if converted.file and compare.file.resolve() != converted.file.resolve():
        raise InputError("two converted files cannot be compared with each other. Compare each with the ONNX model.")
    return Target()
