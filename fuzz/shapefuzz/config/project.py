"""Joins a config and the flags into the settings of each model."""

import dataclasses
import glob
import itertools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError, listing, suggestion
from shapefuzz.commands.many import find_models, is_own_model, models_in
from shapefuzz.config.document import CONFIG_NAME, Config
from shapefuzz.config.keys import Layer, path_of
from shapefuzz.config.names import Names, read_names
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import Target, parse_target

# These are joined name by name, and conditions and notes add up. Any other key replaces what a lower layer says.
_TABLES = ("dims", "values", "known")
_FLAGS = {"dims": "--dim", "values": "--values"}
_INTERPRETERS = {"target": "python", "compare": "compare_python"}


def _identity(model: Path) -> str:
    """A link to a file keeps its own name, since a cache may point many models at one blob."""
    return os.path.normcase(os.path.join(os.path.realpath(model.parent), model.name))


def _is_plain(pattern: str) -> bool:
    return glob.escape(pattern) == pattern


class Project:
    def __init__(self, config: Config, flags: Layer) -> None:
        self.config = config
        self.flags = flags
        self._names: dict[str, Names | None] = {}

    @property
    def crashes(self) -> Path:
        chosen = {**self.config.shared.values, **self.flags.values}
        return Path(chosen.get("crashes", self.config.folder / Settings.crashes))

    @cached_property
    def _matches(self) -> dict[str, dict[str, Path]]:
        """The models of each table, by identity."""
        return {pattern: {_identity(m): m for m in self._expand(pattern)} for pattern in self.config.models}

    def _path(self, pattern: str) -> Path:
        return Path(os.path.normpath(self.config.folder / path_of(pattern)))

    def _is_group(self, pattern: str) -> bool:
        path = self._path(pattern)
        return os.path.isdir(path) or (not _is_plain(pattern) and not os.path.lexists(path))

    def _expand(self, pattern: str) -> list[Path]:
        path = self._path(pattern)
        if not self._is_group(pattern):
            return [path]
        if path.is_dir():
            return models_in(path)
        root = self._path(str(Path(*itertools.takewhile(_is_plain, path_of(pattern).parts))))
        found = map(self._path, glob.glob(str(path_of(pattern)), root_dir=self.config.folder, recursive=True))
        return [model for model in sorted(found) if is_own_model(model, root)]

    def table_of(self, model: Path) -> str | None:
        """The name of the table that is for this model alone."""
        return next((pattern for pattern in self._tables_of(model) if not self._is_group(pattern)), None)

    def lists(self, model: Path) -> bool:
        return bool(self._tables_of(model))

    def _tables_of(self, model: Path) -> list[str]:
        """A model's own table outranks the folders and globs, and those rank in the order of the file."""
        matching = [pattern for pattern, models in self._matches.items() if _identity(model) in models]
        return sorted(matching, key=lambda pattern: not self._is_group(pattern))

    def _listed(self) -> list[Path]:
        return list({key: model for models in self._matches.values() for key, model in models.items()}.values())

    def plan(self, paths: Sequence[Path]) -> list[tuple[Path, Settings]]:
        """No paths mean the models that the config lists."""
        if stray := next((path for path in paths if "=" in path.name and not os.path.lexists(path)), None):
            raise InputError(f"{stray} is no model. If it is a range, give it a --dim or a --values of its own.")
        models = find_models(paths) if paths else self._require_listed()
        return [(model, self.settings_for(model, models)) for model in models]

    def _require_listed(self) -> list[Path]:
        if not self.config.models:
            lacking = f"{self.config.path} lists none" if self.config.path else f"there is no {CONFIG_NAME}"
            raise InputError(f"no model is named, and {lacking}. Name a model, or list it with `shapefuzz init MODEL`.")
        for pattern, models in self._matches.items():
            if not models:
                place = self.config.models[pattern].place
                raise InputError(f"{place} matches no model in {os.path.abspath(self.config.folder)}. Check the path.")
        return self._listed()

    def settings_for(self, model: Path, company: Sequence[Path], base: Settings | None = None) -> Settings:
        """The company is every model that the flags are for. The base fills in for whatever is left open."""
        layers = [(self.config.shared, [*company, *self._listed()])]
        layers += [(self.config.models[name], list(self._matches[name].values())) for name in self._tables_of(model)]
        layers += [(self.flags, list(company))]
        layers = [(self._as_meant(layer, model), models) for layer, models in layers]
        values: dict[str, Any] = {"project": self.config.folder, "crashes": self.crashes}
        for layer, _ in layers:
            for key, value in layer.values.items():
                if key in _TABLES:  # a later name may be another way to call the same dim, so it must come last
                    value = {name: spec for name, spec in values.get(key, {}).items() if name not in value} | value
                elif key in ("where", "notes"):
                    value = tuple(dict.fromkeys([*values.get(key, ()), *value]))
                values[key] = value
        if "time" in self.flags.values and "max_cases" not in self.flags.values:  # a gate's count must not end a night
            values.pop("max_cases", None)
        base = base or Settings()
        for key, interpreter in _INTERPRETERS.items():
            values.pop(interpreter, None)
            values[key] = _target([layer for layer, _ in layers], key, getattr(base, key))
        for key in _FLAGS:
            foreign = self._foreign(key, model, layers, bool(values.get("relax")))
            values[key] = {name: spec for name, spec in values.get(key, {}).items() if name not in foreign}
        return dataclasses.replace(base, **values)

    def _as_meant(self, layer: Layer, model: Path) -> Layer:
        places = {key: f"{layer.place}: {key}:" if layer.place else flag for key, flag in _FLAGS.items()}
        tables = {
            key: names.as_meant(key, layer.values[key], place)
            for key, place in places.items()
            if layer.values.get(key) and (names := self._names_of(model))
        }
        return dataclasses.replace(layer, values={**layer.values, **tables})

    def _foreign(self, key: str, model: Path, layers: Iterable[tuple[Layer, list[Path]]], relaxed: bool) -> set[str]:
        """The names in a table that are meant for other models. One that no model has is an error."""
        foreign = set()
        for layer, models in layers:
            others = [other for other in models if _identity(other) != _identity(model)]
            if layer.place == self.flags.place and not others:  # the engine has more to say about a wrong flag
                continue
            for name in layer.values.get(key, ()):
                if self._may_have(model, key, name, relaxed):
                    continue
                if any(self._may_have(other, key, name, relaxed) for other in others):
                    foreign.add(name)
                elif not relaxed:  # only the engine knows what a relaxed model's dims are called
                    raise self._nobody_has(key, name, layer, [model, *others])
        return foreign

    def _names_of(self, model: Path) -> Names | None:
        if (key := _identity(model)) not in self._names:
            self._names[key] = read_names(model)
        return self._names[key]

    def _may_have(self, model: Path, key: str, name: str, relaxed: bool) -> bool:
        names = self._names_of(model)
        return names is None or (names.has_dim(name, relaxed) if key == "dims" else name in names.inputs)

    def _nobody_has(self, key: str, name: str, layer: Layer, models: Collection[Path]) -> InputError:
        read = [names for model in models if (names := self._names_of(model))]
        have = list(dict.fromkeys(other for names in read for other in (names.dims if key == "dims" else names.inputs)))
        noun = "dynamic dim" if key == "dims" else "input"
        who = f"{next(iter(models))} has no" if len(models) == 1 else "no model has the"
        place = layer.place or _FLAGS[key]
        way_out = suggestion(name, have) or " Remove it, or use one of those."
        return InputError(f"{place}: {who} {noun} {name!r}; the {noun}s are {listing(have)}.{way_out}")


def _target(layers: Sequence[Layer], key: str, fallback: Target | None) -> Target | None:
    last: Mapping[str, Layer] = {name: layer for layer in layers for name in layer.values}
    python = None
    if layer := last.get(_INTERPRETERS[key]):
        python = layer.values[_INTERPRETERS[key]]
        python = os.path.abspath(layer.folder / os.path.expanduser(python)) if os.path.dirname(python) else python
    if (layer := last.get(key)) is None:
        return dataclasses.replace(fallback or Target(), python=python) if python else fallback
    try:
        return parse_target(layer.values[key], python, layer.folder)
    except ValueError as error:
        raise InputError(f"{f'{layer.place}: ' if layer.place else '--'}{key}: {error}") from None
