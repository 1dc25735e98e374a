"""What the user said about a model's inputs."""

from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.samples import read_samples
from shapefuzz.core.settings import Settings
from shapefuzz.model.variant import Variant


def overrides_of(variant: Variant, settings: Settings) -> Overrides:
    # Stated, so that no weight is taken to fix them: whatever does is the answer that --relax asks for.
    relaxed = dict.fromkeys(variant.working.relaxed, f"{max(1, settings.min_dim)}..")
    samples = read_samples(list(settings.samples), variant.inputs)
    return Overrides({**relaxed, **settings.dims}, settings.values, settings.min_dim, samples)
