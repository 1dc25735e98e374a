"""What the settings mean for one model: its targets and its checks."""

import dataclasses

from hypothesis_onnx.errors import InputError
from shapefuzz.checks import KINDS, REFERENCE_KINDS
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import NOTHING, Target


def with_usable_targets(settings: Settings) -> Settings:
    target, compare = settings.target, settings.compare
    if target.runtime == NOTHING or target.backend.is_reference:
        raise InputError(f"--target {target} is nothing that the model can run on. Give it to --compare.")
    wanted = frozenset(filter(settings.wants, KINDS))
    if compare and compare.runtime == NOTHING:
        compare = None
    elif compare is None and target.is_accelerated and "target_mismatch" in wanted:
        compare = Target(is_implied=True)  # a device returns numbers where the CPU refuses
    if target.file:
        if compare and compare.backend.is_reference:
            raise InputError("a converted file is compared with the ONNX model alone. Leave out --compare.")
        if compare and compare.file and compare.file.resolve() != target.file.resolve():
            raise InputError(
                "two converted files cannot be compared with each other. Compare each with the ONNX model."
            )
        # A converted file cannot be cut or traced, so it is held against the ONNX model, which can.
        target, compare = compare if compare and not compare.file else Target(), target
    if compare == target:
        raise InputError(f"both targets are {target} in one interpreter. Name the other one with --compare-python EXE.")
    if compare and compare.file and not compare.file.is_file():
        what = "reference" if compare.backend.is_reference else "converted file"
        raise InputError(f"the {what} {compare.file} does not exist. Check the path in --compare {compare}.")
    checks = wanted if compare else wanted - REFERENCE_KINDS
    if not checks:
        raise InputError(f"--checks {','.join(sorted(wanted))} needs a second target. Name one with --compare.")
    return dataclasses.replace(settings, target=target, compare=compare, checks=checks)
