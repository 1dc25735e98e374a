"""A model in the form in which a worker loads it."""

import contextlib
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

from shapefuzz.runtime.worker.served import Served

# Repacking more weights than this for faster kernels takes noticeable time, and a copy of them.
HEAVY_BYTES = 16 * 2**20
# Kernels are slower on weights that were not repacked. But from here on a copy of them outweighs all our processes.
# Sessions can share only external weights, so such a model is best given as bytes that point at them.
HUGE_BYTES = 88 * 2**20
_keys = itertools.count()


@dataclass(eq=False)
class Program:
    """A model as a worker gets it: the path of a file, or its bytes with the folder of its external weights."""

    model: str | bytes
    folder: Path
    optimise: bool = True
    weight_bytes: int = 0
    # For runtimes that may lose these names.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    # It will run only a few times, so loading it quickly matters more than running it quickly.
    brief: bool = False
    # It returns every inner value, so only a sample of each comes back.
    traces: bool = False
    # It runs with the settings of a server, which keep memory from one run to the next.
    served: Served | None = None
    key: int = field(default_factory=lambda: next(_keys))

    @property
    def shares_weights(self) -> bool:
        """Whether its external weights stay mapped from their file, so that all sessions hold one copy."""
        if self.served:
            return False
        return self.weight_bytes > (HEAVY_BYTES if self.brief else HUGE_BYTES)

    @property
    def stored_bytes(self) -> int:
        """The size of its weights. Where that is not known, as for a converted file, it is the size of the model."""
        if isinstance(self.model, bytes):
            return max(self.weight_bytes, len(self.model))
        with contextlib.suppress(OSError):
            return max(self.weight_bytes, os.path.getsize(self.model))
        return self.weight_bytes
