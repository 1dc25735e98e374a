"""Joins a config and the flags into the settings of each model."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError, listing, suggestion
from shapefuzz.config import discovery
from shapefuzz.config.discovery import Found
from shapefuzz.config.document import CONFIG_NAME, Config, quoted
from shapefuzz.config.keys import NO_SOURCE, Layer, path_of, split_end
from shapefuzz.config.names import WORDS_OF_FORMULAS, Names, names_of_inputs, read_names
from shapefuzz.core.pipelines import Pipeline, StatedLink
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import Target, parse_target
from shapefuzz.pipelines.finding import Arrangement, PipelineFinder
from shapefuzz.runtime import memory

# A higher layer replaces what a lower one says, except for these: tables are joined name by name, and lists add up.
_JOINED_TABLES = ("dims", "values", "known", "links")
_JOINED_LISTS = ("where", "notes")
# The tables whose names belong to a model, with their flags.
_FLAGS = {"dims": "--dim", "values": "--values"}
_INTERPRETERS = {"target": "python", "compare": "compare_python"}


@dataclass(frozen=True)
class _Scope:
    """A layer of settings, with all the models that it is for."""

    layer: Layer
    models: Sequence[Path]

    def others(self, model: Path) -> list[Path]:
        return [other for other in self.models if _identity(other) != _identity(model)]


class Project:
    """A config together with the flags of one command."""

    def __init__(self, config: Config, flags: Layer, folder_of_links: Path = Path()) -> None:
        """The files of the links among the flags are named from `folder_of_links`."""
        self._folder_of_links = folder_of_links
        self.config = config
        self.flags = flags
        self._names: dict[str, Names | None] = {}
        self._arrangements: dict[tuple[Path, ...], Arrangement] = {}
        # The files of each pipeline, by the identity of the path that stands in for it.
        self._files: dict[str, list[Path]] = {}

    @property
    def crashes(self) -> Path:
        chosen = {**self.config.shared.values, **self.flags.values}
        return Path(chosen.get("crashes", self.config.folder / Settings.crashes))

    def table_of(self, model: Path) -> str | None:
        """The name of the table that is for this model alone."""
        return next((pattern for pattern in self._tables_of(model) if not self._is_group(pattern)), None)

    def table_of_folder(self, folder: Path) -> str | None:
        """The name of the table that is for this very folder."""
        return next((name for name in self.config.models if self._path(name).resolve() == folder.resolve()), None)

    def has_own_table(self, model: Path, pipeline: Pipeline) -> bool:
        """Whether some table is for this file, and not for all the files of its pipeline."""
        return self._tables_of(model) != self._tables_of(self.stand_in(pipeline))

    def arrange(self, models: Sequence[Path]) -> Arrangement:
        """The pipelines that these models form. Raises InputError for a stated link that is wrong."""
        key = tuple(dict.fromkeys(models))
        if key not in self._arrangements:
            self._arrangements[key] = self._finder.arrange(key)
        return self._arrangements[key]

    def stand_in(self, pipeline: Pipeline) -> Path:
        """Register and return a made-up path under which a pipeline gets its settings, as a model does.

        The tables that hold for it are those that hold for all its files.
        """
        path = pipeline.folder / "|".join(pipeline.files)
        self._names[_identity(path)] = names_of_inputs(pipeline.ports)
        self._files[_identity(path)] = pipeline.paths
        return path

    @cached_property
    def _finder(self) -> PipelineFinder:
        return PipelineFinder(list(self._stated_links()))

    def _stated_links(self) -> Iterator[StatedLink]:
        """Yield the links that the config and the flags state.

        The files of a link are named from the folder whose table holds it.
        """
        layers = [(self.config.folder, self.config.shared)]
        for name, layer in self.config.models.items():
            path = self._path(name)
            if path.is_dir():
                layers.append((path, layer))
            elif "links" in layer.values and (path.exists() or self._is_group(name)):
                raise InputError(f"{layer.place}: links join the files of a folder. Move them to a folder's table.")
        layers.append((self._folder_of_links, self.flags))
        for folder, layer in layers:
            for written, source in layer.values.get("links", {}).items():
                place = f"{layer.place}: links: {quoted(written)}"
                target, port = split_end(written)
                if source == NO_SOURCE:
                    yield StatedLink(place, folder / target, port, None, "")
                else:
                    file, output = split_end(source)
                    yield StatedLink(place, folder / target, port, folder / file, output)

    def lists(self, model: Path) -> bool:
        """Whether any table of the config is for this model."""
        return bool(self._tables_of(model))

    def plan(self, paths: Sequence[Path]) -> list[tuple[Path, Settings]]:
        """Each model to test, with its settings. No paths mean the models that the config lists."""
        for path in paths:
            if "=" in path.name and not os.path.lexists(path):
                raise InputError(f"{path} is no model. If it is a range, give it a --dim or a --values of its own.")
        found = discovery.find_models(paths) if paths else self._require_listed()
        plans = [(model, self.settings_for(model, found.models)) for model in found.models]
        if found.left_out:
            # A note needs a model's report to stand in, and the last one is the nearest to the summary.
            model, settings = plans[-1]
            notes = (*settings.notes, discovery.why_left_out(found.left_out))
            plans[-1] = (model, dataclasses.replace(settings, notes=notes))
        return plans

    def settings_for(self, model: Path, company: Sequence[Path], base: Settings | None = None) -> Settings:
        """The settings of one model.

        `company` is every model that the flags are for. `base` fills in whatever no layer sets.
        """
        base = base or Settings()
        scopes = self._scopes_of(model, company)
        layers = [scope.layer for scope in scopes]
        values: dict[str, Any] = {"project": self.config.folder, "crashes": self.crashes} | _joined(layers)
        # --time overrides the config's max-cases, so that a limit meant for CI does not end a long fuzz run.
        if "time" in self.flags.values and "max_cases" not in self.flags.values:
            values.pop("max_cases", None)
        for key, interpreter in _INTERPRETERS.items():
            values.pop(interpreter, None)
            values[key] = _target(layers, key, getattr(base, key))
        if "memory" in values:
            values["has_stated_memory"] = True
        elif base.memory == Settings.memory:
            values["memory"] = memory.default_limit(values.get("jobs", base.jobs))
        is_relaxed = bool(values.get("relax"))
        for key in _FLAGS:
            for_others = self._names_for_others(key, model, scopes, is_relaxed)
            values[key] = {name: spec for name, spec in values.get(key, {}).items() if name not in for_others}
        return dataclasses.replace(base, **values)

    @cached_property
    def _found(self) -> dict[str, Found]:
        """What the name of each table stands for."""
        return {pattern: self._expand(pattern) for pattern in self.config.models}

    @cached_property
    def _matches(self) -> dict[str, dict[str, Path]]:
        """The models of each table, by identity."""
        matches = {}
        for pattern, found in self._found.items():
            matches[pattern] = {_identity(model): model for model in found.models}
        return matches

    def _path(self, pattern: str) -> Path:
        return Path(os.path.normpath(self.config.folder / path_of(pattern)))

    def _is_group(self, pattern: str) -> bool:
        """Whether a table is for a folder or a glob. A file whose own name holds a wildcard is neither."""
        path = self._path(pattern)
        is_glob = not discovery.has_no_wildcard(pattern) and not os.path.lexists(path)
        return is_glob or os.path.isdir(path)

    def _expand(self, pattern: str) -> Found:
        """Return the models that one of the config's patterns names: a file, a folder, or a path with wildcards."""
        path = self._path(pattern)
        if not self._is_group(pattern):
            return Found([path])
        if path.is_dir():
            return discovery.models_in(path)
        return discovery.models_matching(path_of(pattern), self.config.folder)

    def _tables_of(self, model: Path) -> list[str]:
        """The tables for a model, from lowest to highest: folders and globs in the file's order, and then its own."""
        files = {_identity(file) for file in self._files.get(_identity(model), [model])}
        matching = [pattern for pattern, models in self._matches.items() if files <= models.keys()]
        return sorted(matching, key=lambda pattern: not self._is_group(pattern))

    def _listed(self) -> list[Path]:
        """Each model that one of the config's patterns matches, once."""
        listed: dict[str, Path] = {}
        for models in self._matches.values():
            listed.update(models)
        return list(listed.values())

    def _require_listed(self) -> Found:
        """Return the models that the config lists. Raises InputError if it lists none, or if a table matches none."""
        if not self.config.models:
            lacking = f"{self.config.path} lists none" if self.config.path else f"there is no {CONFIG_NAME}"
            raise InputError(f"no model is named, and {lacking}. Name a model, or list it with `shapefuzz init MODEL`.")
        left_out: list[Path] = []
        for pattern, found in self._found.items():
            if not found.models:
                place = self.config.models[pattern].place
                way_out = discovery.why_left_out(found.left_out) if found.left_out else "Check the path."
                raise InputError(f"{place} matches no model in {os.path.abspath(self.config.folder)}. {way_out}")
            left_out += found.left_out
        return Found(self._listed(), list(dict.fromkeys(left_out)))

    def _scopes_of(self, model: Path, company: Sequence[Path]) -> list[_Scope]:
        """The layers that hold for a model, from lowest to highest."""
        scopes = [_Scope(self.config.shared, [*company, *self._listed()])]
        for pattern in self._tables_of(model):
            scopes.append(_Scope(self.config.models[pattern], list(self._matches[pattern].values())))
        scopes.append(_Scope(self.flags, company))
        return [_Scope(self._fitted(scope, model), scope.models) for scope in scopes]

    def _fitted(self, scope: _Scope, model: Path) -> Layer:
        """Return a table's settings as they apply to one model.

        A table may cover several models. So the names in `dims` and `values` are respelt as this model has them, and a
        batch, a mask or a condition that only the other models have is left out.
        """
        layer = scope.layer
        values = dict(layer.values)
        for key, flag in _FLAGS.items():
            if values.get(key) and (names := self._names_of(model)):
                place = f"{layer.place}: {key}:" if layer.place else flag
                values[key] = names.as_meant(key, values[key], place)
        if "batch_dim" in values and self._only_others_have("dims", values["batch_dim"], model, scope):
            del values["batch_dim"]
        if "masks" in values:
            masks = values.pop("masks")
            own_masks = tuple(name for name in masks if not self._only_others_have("values", name, model, scope))
            if own_masks or not masks:
                values["masks"] = own_masks
        if "where" in values:
            values["where"] = tuple(each for each in values["where"] if not self._is_for_others(each, model, scope))
        return dataclasses.replace(layer, values=values)

    def _is_for_others(self, formula: str, model: Path, scope: _Scope) -> bool:
        """Whether a condition speaks of a dim or a flag that the model lacks, and that another one has.

        One table may cover several models, so such a condition is left out for this one, and is no error.
        """
        names = self._names_of(model)
        if names is None or not scope.others(model):
            return False
        for word in re.findall(r"[^\W\d]\w*", formula):
            if word in WORDS_OF_FORMULAS or names.mentions(word):
                continue
            others = map(self._names_of, self._others_and_pipelines(model, scope))
            if any(other and other.mentions(word) for other in others):
                return True
        return False

    def _others_and_pipelines(self, model: Path, scope: _Scope) -> Iterator[Path]:
        """Yield the other models of a scope, and the stand-ins of the pipelines that its models form.

        The pipelines come last, so that they are worked out only for a name that no file has.
        """
        yield from scope.others(model)
        yield from map(self.stand_in, self.arrange(scope.models).pipelines)

    def _only_others_have(self, key: str, name: str, model: Path, scope: _Scope) -> bool:
        """Whether the model lacks this dim or input, while another model or a pipeline of the scope has it."""
        if self._may_have(model, key, name, is_relaxed=True):
            return False
        readable = filter(self._names_of, self._others_and_pipelines(model, scope))
        return any(self._may_have(other, key, name, is_relaxed=True) for other in readable)

    def _names_for_others(self, key: str, model: Path, scopes: Sequence[_Scope], is_relaxed: bool) -> set[str]:
        """The names in `dims` or `values` that are meant for other models. One that no model has is an error."""
        for_others = set()
        for scope in scopes:
            others = scope.others(model)
            # A wrong flag for a single model is left to the engine, which can say more about it.
            if scope.layer.place == self.flags.place and not others:
                continue
            for name in scope.layer.values.get(key, ()):
                if self._may_have(model, key, name, is_relaxed):
                    continue
                company = self._others_and_pipelines(model, scope)
                if any(self._may_have(other, key, name, is_relaxed) for other in company):
                    for_others.add(name)
                elif not is_relaxed:  # only the engine knows what a relaxed model's dims are called
                    raise self._unknown_name(key, name, scope.layer, [model, *others])
        return for_others

    def _names_of(self, model: Path) -> Names | None:
        """Return the names of a model's dims and inputs, which are read from its file only once."""
        identity = _identity(model)
        if identity not in self._names:
            self._names[identity] = read_names(model)
        return self._names[identity]

    def _may_have(self, model: Path, key: str, name: str, is_relaxed: bool) -> bool:
        """Whether a model has this dim or input. A model that cannot be read may have any."""
        names = self._names_of(model)
        if names is None:
            return True
        return names.has_dim(name, is_relaxed) if key == "dims" else name in names.inputs

    def _unknown_name(self, key: str, name: str, layer: Layer, models: Sequence[Path]) -> InputError:
        """Return the error for a name under `dims` or `values` that none of these models has, with those that exist."""
        existing: list[str] = []
        for names in filter(None, map(self._names_of, models)):
            existing += names.dims if key == "dims" else names.inputs
        existing = list(dict.fromkeys(existing))
        noun = "dynamic dim" if key == "dims" else "input"
        who = f"{models[0]} has no" if len(models) == 1 else "no model has the"
        place = layer.place or _FLAGS[key]
        way_out = suggestion(name, existing) or " Remove it, or use one of those."
        return InputError(f"{place}: {who} {noun} {name!r}; the {noun}s are {listing(existing)}.{way_out}")


def _identity(model: Path) -> str:
    """What tells two paths of one model from two models.

    Links to folders are resolved. A link to a file is not, since a cache may point many models at one blob.
    """
    return os.path.normcase(os.path.join(os.path.realpath(model.parent), model.name))


def _joined(layers: Sequence[Layer]) -> dict[str, Any]:
    """Merge the values of layers that go from lowest to highest. See _JOINED_TABLES for who wins."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.values.items():
            if key in _JOINED_TABLES:
                # Two names may stand for one dim, and then the last one wins. So the higher layer's names go last.
                kept = {name: spec for name, spec in values.get(key, {}).items() if name not in value}
                values[key] = kept | value
            elif key in _JOINED_LISTS:
                values[key] = tuple(dict.fromkeys([*values.get(key, ()), *value]))
            else:
                values[key] = value
    return values


def _highest_with(key: str, layers: Sequence[Layer]) -> Layer | None:
    return next((layer for layer in reversed(layers) if key in layer.values), None)


def _target(layers: Sequence[Layer], key: str, fallback: Target | None) -> Target | None:
    """The value of `target` or `compare`, with its interpreter. Each is relative to the layer that sets it."""
    python = _interpreter(layers, _INTERPRETERS[key])
    layer = _highest_with(key, layers)
    if layer is None:
        return dataclasses.replace(fallback or Target(), python=python) if python else fallback
    try:
        return parse_target(layer.values[key], python, layer.folder)
    except ValueError as error:
        place = f"{layer.place}: {key}" if layer.place else f"--{key}"
        raise InputError(f"{place}: {error}") from None


def _interpreter(layers: Sequence[Layer], key: str) -> str | None:
    """Return the interpreter that the highest layer names under this key, with a path made absolute."""
    layer = _highest_with(key, layers)
    if layer is None:
        return None
    python: str = layer.values[key]
    if not os.path.dirname(python):  # a bare name is looked up on PATH
        return python
    return os.path.abspath(layer.folder / os.path.expanduser(python))
