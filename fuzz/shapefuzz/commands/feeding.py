"""What the user said about a model's inputs, and what its exporter wrote into it or beside it."""

from collections.abc import Callable

from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.samples import load_samples
from hypothesis_onnx.model.configs import read_config
from hypothesis_onnx.model.declared_ranges import DeclaredRanges, read_declared_ranges
from hypothesis_onnx.model.loading import read_model
from shapefuzz.core.settings import Settings
from shapefuzz.model.variant import Variant
from shapefuzz.model.working import WorkingModel
from shapefuzz.reports.declared import config_problem_note, range_problem_note
from shapefuzz.reports.samples import assumption_note


def overrides_of(variant: Variant, settings: Settings, note: Callable[[str], None] = lambda text: None) -> Overrides:
    """Gather what is known of the inputs from outside the graph. Whatever was assumed or ignored goes to `note`."""
    working = variant.working
    samples = load_samples(settings.samples, variant.inputs, settings.values, settings.dims)
    for assumption in samples.assumptions:
        note(assumption_note(assumption))
    declared = _declared_ranges(working)
    if declared.problem:
        note(range_problem_note(declared.problem))
    config = read_config(working.path)
    for problem in config.problems:
        note(config_problem_note(problem))

    # Stated, so that no weight is taken to fix them: whatever does is the answer that --relax asks for.
    relaxed = dict.fromkeys(working.relaxed, f"{max(1, settings.min_dim)}..")
    return Overrides(
        dims={**relaxed, **settings.dims},
        values=settings.values,
        min_dim=settings.min_dim,
        samples=samples.feeds,
        where=settings.where,
        batch_dim=settings.batch_dim,
        masks=settings.masks,
        declared=declared,
        config=config,
    )


def _declared_ranges(working: WorkingModel) -> DeclaredRanges:
    """Return the ranges that the exporter declared, from the user's own file where the working copy may mislead.

    The copy may have axes or inputs that we freed, which would make the ranges look stale.
    """
    declared = read_declared_ranges(working.graph.model)
    if (declared.problem or working.relaxed) and working.path.is_file():
        return read_declared_ranges(read_model(working.path, light=True))
    return declared
