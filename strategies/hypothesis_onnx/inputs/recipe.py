"""A recipe: the small value that stands for one whole feed."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

Answer = TypeVar("Answer")
_MOST_ANSWERS = 2000


@dataclass(frozen=True)
class Recipe:
    """A size for each free dim, a value pattern for each input, and a seed. Never changed in place."""

    sizes: Mapping[str, int]
    patterns: Mapping[str, str]
    seed: int = 0

    def __hash__(self) -> int:
        return hash((self.without_seed, self.seed))

    def __reduce__(self) -> tuple[type["Recipe"], tuple[Mapping[str, int], Mapping[str, str], int]]:
        return Recipe, (self.sizes, self.patterns, self.seed)  # another process hashes strings otherwise

    @cached_property
    def without_seed(self) -> Hashable:
        """A key that is equal for recipes with the same sizes and value patterns."""
        return frozenset(self.sizes.items()), frozenset(self.patterns.items())

    def resized(self, sizes: Mapping[str, int]) -> "Recipe":
        return Recipe({**self.sizes, **sizes}, self.patterns, self.seed)

    def refilled(self, patterns: Mapping[str, str]) -> "Recipe":
        return Recipe(self.sizes, {**self.patterns, **patterns}, self.seed)

    def reseeded(self, seed: int) -> "Recipe":
        return Recipe(self.sizes, self.patterns, seed)

    def sizes_unlike(self, other: "Recipe") -> dict[str, int]:
        return {name: size for name, size in self.sizes.items() if other.sizes[name] != size}

    def patterns_unlike(self, other: "Recipe") -> dict[str, str]:
        return {name: pattern for name, pattern in self.patterns.items() if other.patterns[name] != pattern}

    @property
    def uses_sample(self) -> bool:
        return any(pattern.startswith("sample=") for pattern in self.patterns.values())

    def to_json(self) -> dict[str, Any]:
        return {"sizes": dict(self.sizes), "patterns": dict(self.patterns), "seed": self.seed}

    @classmethod
    def from_json(cls, data: Any) -> "Recipe":
        """Read what `to_json` wrote. Raises ValueError for anything else."""
        match data:
            case {"sizes": dict(sizes), "patterns": dict(patterns), "seed": int(seed)} if (
                seed >= 0
                and all(isinstance(size, int) and size >= 0 for size in sizes.values())
                and all(isinstance(pattern, str) for pattern in patterns.values())
            ):
                return cls(sizes, patterns, seed)
        raise ValueError("a recipe needs 'sizes', 'patterns' and 'seed'")


class PerRecipe(Generic[Answer]):
    """Remembers the answers to a question about recipes. Most recipes of a long search differ only in their seed."""

    def __init__(self, question: Callable[[Recipe], Answer], follows_seed: bool = False) -> None:
        """`follows_seed` says that another seed may change the answer, as when a flag's value is drawn."""
        self._question, self._follows_seed = question, follows_seed
        self._answers: dict[Hashable, Answer] = {}

    def of(self, recipe: Recipe) -> Answer:
        key, answers = recipe if self._follows_seed else recipe.without_seed, self._answers
        if key not in answers:
            if len(answers) >= _MOST_ANSWERS:
                answers = self._answers = {}
            answers[key] = self._question(recipe)
        return answers[key]
