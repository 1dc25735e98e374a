"""What the user said about a model's inputs, and what the files beside it suggest."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.samples import load_samples
from shapefuzz.core.settings import Settings
from shapefuzz.model.variant import Variant
from shapefuzz.reports.samples import assumption_note

# The keys under which Hugging Face's configs hold a context length, an encoder's length or the side of an image.
_SIZE_KEYS = (
    *("max_position_embeddings", "n_positions", "n_ctx", "max_target_positions", "max_source_positions"),
    *("sliding_window", "context_length", "image_size", "sample_size"),
)


def overrides_of(variant: Variant, settings: Settings, note: Callable[[str], None] = lambda text: None) -> Overrides:
    # Stated, so that no weight is taken to fix them: whatever does is the answer that --relax asks for.
    relaxed = dict.fromkeys(variant.working.relaxed, f"{max(1, settings.min_dim)}..")
    samples = load_samples(settings.samples, variant.inputs, settings.values, settings.dims)
    for assumption in samples.assumptions:
        note(assumption_note(assumption))
    return Overrides(
        dims={**relaxed, **settings.dims},
        values=settings.values,
        min_dim=settings.min_dim,
        samples=samples.feeds,
        where=settings.where,
        batch_dim=settings.batch_dim,
        masks=settings.masks,
        hints=_hints(variant.working.path),
    )


def _hints(model: Path) -> tuple[int, ...]:
    """Sizes worth trying. They are never a verdict, so a config that cannot be read is no error."""
    folder = model.absolute().parent
    config = (
        folder.parent if folder.name == "onnx" and not (folder / "config.json").exists() else folder
    ) / "config.json"
    with contextlib.suppress(OSError, ValueError, RecursionError):
        return tuple(dict.fromkeys(_sizes_in(json.loads(config.read_bytes()))))
    return ()


def _sizes_in(config: object) -> Iterator[int]:
    for key, value in config.items() if isinstance(config, dict) else ():
        yield from [value] if key in _SIZE_KEYS and type(value) is int and value > 1 else _sizes_in(value)
