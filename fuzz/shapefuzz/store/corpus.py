"""A model's corpus on disk. Each recipe is a file, so two runs can share it and damage costs only one recipe."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import msgspec

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from shapefuzz.core.paths import relative
from shapefuzz.core.scratch import write_whole
from shapefuzz.core.settings import Settings
from shapefuzz.core.text import count
from shapefuzz.store.naming import model_folder
from shapefuzz.store.record import Versioned

FORMAT = 1
HOME = ".shapefuzz"
# Beyond this, the recipes that have gone longest without showing a new feature are dropped.
MOST_RECIPES = 1000
# What `run` replays: few enough to leave a smoke test its time for the boundaries.
_QUICK_RECIPES = 32
_QUICK_ELEMENTS = 2**18


class _Stored(NamedTuple):
    file: Path
    recipe: Recipe
    opens_branch: bool


class _Extras(msgspec.Struct):
    """What a file holds beside its recipe."""

    shapes: dict[str, list[int]]
    opens_branch: bool


class _NewerFormat(ValueError):
    pass


class Corpus:
    """The recipes that `fuzz` has kept for the file `model`, so that later runs start from them.

    `settings` gives the project's folder, under which they lie. They are fitted to `space`, since the model may have
    changed since they were saved.
    """

    def __init__(self, model: Path, settings: Settings, space: Space) -> None:
        self._home = settings.project / HOME
        self.folder = self._home / "corpus" / model_folder(model, settings.project)
        self._space = space
        self._damaged: list[Path] = []
        self._newer = 0
        self._write_error: str | None = None
        self._stored = self._read()
        # The files of this format, the longest unused first.
        self._files = dict.fromkeys(stored.file for stored in self._stored)

    def __len__(self) -> int:
        return len(self._files)

    def recipes(self) -> list[Recipe]:
        """What earlier runs kept, fitted to today's model and ranges. The cheapest come first."""
        fitted = dict.fromkeys(stored.recipe for stored in self._stored)
        return sorted(filter(self._space.admits, fitted), key=self._space.elements)

    def quick_selection(self) -> list[Recipe]:
        """Return the few recipes that `run` replays, the cheapest first.

        Those that opened a branch are chosen first, and then small ones. The files' names, which are hashes, shuffle
        them in the same way on any machine.
        """
        ranked = sorted(self._stored, key=lambda stored: (not stored.opens_branch, stored.file.name))
        worthwhile = [
            stored.recipe
            for stored in ranked
            if stored.opens_branch or self._space.elements(stored.recipe) <= _QUICK_ELEMENTS
        ]
        chosen = list(dict.fromkeys(worthwhile))[:_QUICK_RECIPES]
        return sorted(chosen, key=self._space.elements)

    def add(self, recipe: Recipe, opens_branch: bool) -> None:
        """Save a recipe, and drop the longest unused ones if there are then too many.

        A corpus that cannot be written costs a note in the report, and not the run.
        """
        document = recipe.to_json()
        name = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]
        file = self.folder / f"{name}.json"
        extras = {"shapes": self._space.shapes(recipe), "opens_branch": opens_branch}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            ignore = self._home / ".gitignore"
            if not ignore.exists():
                write_whole(ignore, b"*\n")
            write_whole(file, json.dumps({"format": FORMAT, **document, **extras}).encode())
            self._files.pop(file, None)
            self._files[file] = None
            while len(self._files) > MOST_RECIPES:
                oldest = next(iter(self._files))
                del self._files[oldest]
                oldest.unlink(missing_ok=True)
        except OSError as error:
            self._write_error = error.strerror

    def drop_damaged(self) -> None:
        for file in self._damaged:
            with contextlib.suppress(OSError):
                file.unlink()

    def notes(self) -> list[str]:
        """What the report should say about files that were left out or could not be written."""
        where = relative(self.folder)
        notes = []
        if self._damaged:
            notes.append(f"Left out {count(len(self._damaged), 'damaged file')} of the corpus in {where}.")
        if self._newer:
            notes.append(f"Left out {count(self._newer, 'file')} in {where} that a newer shapefuzz wrote. Upgrade it.")
        if self._write_error:
            notes.append(f"The corpus cannot be saved in {where}: {self._write_error}. The next run cannot resume.")
        return notes

    def _read(self) -> list[_Stored]:
        """Return the recipes on disk, the oldest first, and note the files that cannot be used."""
        try:
            files = [file for file in self.folder.iterdir() if file.suffix == ".json"]
        except OSError:
            return []
        dated = []
        for file in sorted(files):
            try:
                dated.append((file.stat().st_mtime_ns, self._parse(file)))
            except OSError:  # another run has just dropped it
                continue
            except _NewerFormat:
                self._newer += 1
            except (ValueError, RecursionError, msgspec.ValidationError):
                self._damaged.append(file)
        return [stored for _, stored in sorted(dated, key=lambda pair: pair[0])]

    def _parse(self, file: Path) -> _Stored:
        """Read one file, and fit its recipe to today's model. Raises _NewerFormat if a later release wrote it."""
        document = json.loads(file.read_bytes())
        if msgspec.convert(document, Versioned).format > FORMAT:
            raise _NewerFormat
        extras, recipe = msgspec.convert(document, _Extras), Recipe.from_json(document)
        sizes = {**self._sizes_by_axis(extras.shapes), **recipe.sizes}
        return _Stored(file, self._space.recipe(sizes, recipe.patterns, recipe.seed), extras.opens_branch)

    def _sizes_by_axis(self, shapes: dict[str, list[int]]) -> dict[str, int]:
        """Return the size of each of today's dims, read from the stored shapes of the inputs.

        An exporter may name its dims anew each time, while they stay on the same axes.
        """
        sizes = {}
        for axis, label in self._space.labels.items():
            shape = shapes.get(axis.input, [])
            if 0 <= axis.position < len(shape):
                sizes[label] = shape[axis.position]
        return sizes
