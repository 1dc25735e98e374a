"""What the settings mean for one model: its targets, its checks, and what it may be fed."""

import dataclasses

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.samples import read_samples
from shapefuzz.checks import KINDS, REFERENCE_KINDS
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import Target
from shapefuzz.model.variant import Variant


def with_usable_targets(settings: Settings) -> Settings:
    target, compare = settings.target, settings.compare
    if target.file:
        if compare and compare.file and compare.file.resolve() != target.file.resolve():
            raise InputError(
                "two converted files cannot be compared with each other. Compare each with the ONNX model."
            )
        # A converted file cannot be cut or traced, so it is held against the ONNX model, which can.
        target, compare = compare if compare and not compare.file else Target(), target
    if compare == target:
        raise InputError(f"both targets are {target} in one interpreter. Name the other one with --compare-python EXE.")
    if compare and compare.file and not compare.file.is_file():
        raise InputError(f"the converted file {compare.file} does not exist. Name it with --compare litert:FILE.")
    wanted = frozenset(filter(settings.wants, KINDS))
    checks = wanted if compare else wanted - REFERENCE_KINDS
    if not checks:
        raise InputError(f"--checks {','.join(sorted(wanted))} needs a second target. Name one with --compare.")
    return dataclasses.replace(settings, target=target, compare=compare, checks=checks)


def overrides_of(variant: Variant, settings: Settings) -> Overrides:
    # Stated, so that no weight is taken to fix them: whatever does is the answer that --relax asks for.
    relaxed = dict.fromkeys(variant.working.relaxed, f"{max(1, settings.min_dim)}..")
    samples = read_samples(list(settings.samples), variant.inputs)
    return Overrides({**relaxed, **settings.dims}, settings.values, settings.min_dim, samples)
