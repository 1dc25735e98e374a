"""The sizes at which a model was traced, and which of its dims the repair frees."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.sizes import Size

# Each dim gets a prime of its own, so that sizes which are equal by chance come apart.
_PRIMES = (5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43)


def prime_for(dim_index: int) -> int:
    return _PRIMES[dim_index % len(_PRIMES)]


class Fingerprint(NamedTuple):
    """A size's values at two points. Formulas that grow alike have the same fingerprint, however they are written."""

    traced: int
    scaled: int


@dataclass(frozen=True, eq=False)
class TracedSizes:
    """The sizes that the exporter saw, by which a baked number can be recognised as the size of a freed dim."""

    # A size for each dim at which the original works. A freed dim has the size that the exporter traced.
    point: Mapping[str, int]
    freed: frozenset[str]
    # The freed dim along which samples are independent.
    batch: str | None
    # What each dim is called in the repaired model.
    names: Mapping[str, str]

    @cached_property
    def sides(self) -> frozenset[str]:
        """The freed dims other than the batch, such as an image's height or a text's length.

        The original says what each row of a larger batch must be. It does not say what a larger side must give, so
        an edit for a side is a guess until a reference confirms it.
        """
        return self.freed - {self.batch}

    @cached_property
    def scaled_point(self) -> dict[str, int]:
        """A second point, at which every dim has grown by another factor."""
        return {name: size * prime_for(index) for index, (name, size) in enumerate(self.point.items())}

    @cached_property
    def batch_size(self) -> Size:
        """The batch as a formula, or 1 if no batch is freed."""
        return sizes.variable(self.batch) if self.batch else 1

    @property
    def is_batch_one(self) -> bool:
        """Whether a batch is freed that was traced at 1. The file then does not show on which axis it lies."""
        return self.batch is not None and self.point[self.batch] == 1

    def value(self, size: Size) -> int:
        """Return the number that this size was when the model was traced."""
        return int(sizes.evaluate(size, self.point))

    def fingerprint(self, size: Size) -> Fingerprint:
        return Fingerprint(self.value(size), int(sizes.evaluate(size, self.scaled_point)))

    def grow_alike(self, first: Size, second: Size) -> bool:
        return self.fingerprint(first) == self.fingerprint(second)

    def per_row(self, size: Size) -> Size:
        """Return what this size is for a batch of 1."""
        return sizes.substitute(size, {self.batch: 1}) if self.batch else size

    def is_known(self, size: Size) -> bool:
        """Whether the input's dims decide this size. A number of detections, for example, is not known."""
        return sizes.variables(size) <= self.point.keys()

    def has_freed_dim(self, size: Size) -> bool:
        return not self.freed.isdisjoint(sizes.variables(size))

    def has_side(self, size: Size) -> bool:
        return not self.sides.isdisjoint(sizes.variables(size))

    def has_batch(self, size: Size) -> bool:
        return self.batch in sizes.variables(size)

    def size_text(self, size: Size) -> str:
        return sizes.text(size, self.names)

    def text(self, shape: Iterable[Size]) -> str:
        return f"[{', '.join(map(self.size_text, shape))}]"
