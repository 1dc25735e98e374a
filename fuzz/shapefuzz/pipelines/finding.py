"""Sorts model files into pipelines, and says why some are left alone."""

import contextlib
import dataclasses
import graphlib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.graph import reachable
from hypothesis_onnx.model.loading import read_model
from shapefuzz.core.paths import relative
from shapefuzz.core.pipelines import End, Link, Loop, Misfit, Obstacle, Pipeline, Separation, StatedLink
from shapefuzz.pipelines.fitting import link_misfit
from shapefuzz.pipelines.inputs import CallerInputs
from shapefuzz.pipelines.linking import Linker, Stated
from shapefuzz.pipelines.parts import LEAST_OPSET, Part, in_opset, read_part
from shapefuzz.pipelines.stating import require_sound


class Arrangement(NamedTuple):
    pipelines: list[Pipeline]
    separations: list[Separation]


class PipelineFinder:
    """Finds the pipelines among model files. It reads each file once, however often it is asked."""

    def __init__(self, stated: Sequence[StatedLink]) -> None:
        self._stated = stated
        self._parts: dict[str, Part] = {}

    def arrange(self, models: Sequence[Path]) -> Arrangement:
        """Return the pipelines that these files form, and why others that look related form none.

        Only files of one folder are linked by their names. Raises InputError for a stated link that is wrong.
        """
        stated = self._stated_among(models)
        by_folder: dict[str, list[Path]] = defaultdict(list)
        for model in models:
            by_folder[os.path.abspath(model.parent)].append(model)
        found = Arrangement([], [])
        for paths in by_folder.values():
            is_linked = any(_same(link.target, path) for link in stated for path in paths)
            if len(paths) > 1 or is_linked:
                for own, members in _by_variant(list(self._readable(paths))):
                    self._arrange_variant(own, members, stated, found)
        # A file that a stated link brings in from elsewhere may have formed a part of the same pipeline at home.
        pipelines = [one for one in found.pipelines if not any(_is_within(one, other) for other in found.pipelines)]
        return Arrangement(pipelines, found.separations)

    def _read(self, path: Path) -> Part:
        key = os.path.abspath(path)
        if key not in self._parts:
            self._parts[key] = read_part(path)
        return self._parts[key]

    def _readable(self, paths: Sequence[Path]) -> Iterator[Part]:
        """Yield the files that can be read as models.

        A file that cannot be read is tested alone, which says what is wrong with it.
        """
        for path in paths:
            with contextlib.suppress(InputError):
                if path.is_file():  # a pipe could not be read again
                    yield self._read(path)

    def _stated_among(self, models: Sequence[Path]) -> list[StatedLink]:
        """Return the stated links whose files are all among these.

        Raises InputError for a wrong one in their folders.
        """
        given = {os.path.abspath(model) for model in models}
        folders = {os.path.dirname(model) for model in given}
        among = []
        for link in self._stated:
            if os.path.abspath(link.target.parent) in folders or not link.target.parent.is_dir():
                require_sound(link, self._read)
            if {os.path.abspath(end) for end in (link.target, link.source) if end} <= given:
                among.append(link)
        return among

    def _arrange_variant(
        self, own: list[Part], members: list[Part], stated: list[StatedLink], found: Arrangement
    ) -> None:
        """Link the files of one variant, such as fp16, and add their pipelines and separations to `found`.

        `own` are the variant's files, and `members` are those with the plain files that fill in for missing ones. A
        pipeline without an own file is left to the variant that it belongs to.
        """

        def stated_sources(part: Part) -> list[Part]:
            return [self._read(link.source) for link in stated if link.source and _same(link.target, part.path)]

        members = list(members)
        for part in members:  # it grows, so that the sources of sources join too
            members += [source for source in dict.fromkeys(stated_sources(part)) if source not in members]
        folder = _common_folder(members)
        parts = {relative(part.path, folder): part for part in members}
        stated_by_input = {}
        for link in stated:
            source = End(relative(link.source, folder), link.output) if link.source else None
            stated_by_input[End(relative(link.target, folder), link.input)] = Stated(link.place, source)

        linker = Linker(parts, stated_by_input)
        own_paths = {part.path for part in own}
        found.separations.extend(each for each in linker.separations if not own_paths.isdisjoint(each.files))
        for files in _connected(list(parts), linker.links, linker.loops):
            joined = {file: parts[file] for file in files}
            if len(files) < 2 or set(own).isdisjoint(joined.values()):
                continue
            if separation := _opset_obstacle(list(joined.values())):
                found.separations.append(separation)
            else:
                found.pipelines.append(_pipeline(folder, joined, linker))


def _same(first: Path, second: Path) -> bool:
    return os.path.abspath(first) == os.path.abspath(second)


def _is_within(part: Pipeline, whole: Pipeline) -> bool:
    return set(map(os.path.abspath, part.paths)) < set(map(os.path.abspath, whole.paths))


def _common_folder(parts: Sequence[Part]) -> Path:
    folders = {os.path.abspath(part.path.parent) for part in parts}
    return parts[0].path.parent if len(folders) == 1 else Path(relative(Path(os.path.commonpath(folders))))


def _by_variant(parts: list[Part]) -> Iterator[tuple[list[Part], list[Part]]]:
    """Yield for each variant its own files, and those together with the plain files for the roles that it lacks.

    So `decoder_fp16` is tried with `encoder`, where there is no `encoder_fp16`.
    """
    plain = [part for part in parts if not part.name.variant]
    for variant in sorted({part.name.variant for part in parts}):
        own = [part for part in parts if part.name.variant == variant]
        filled = {(part.name.role, part.name.family) for part in own}
        yield own, own + [part for part in plain if (part.name.role, part.name.family) not in filled]


def _connected(files: list[str], links: Sequence[Link], loops: Sequence[Loop]) -> Iterator[list[str]]:
    """Yield each group of files that are used together, in the order in which they run."""
    needs: dict[str, list[str]] = {file: [] for file in files}
    for link in links:
        needs[link.target.file].append(link.source.file)
    for loop in loops:
        if loop.step != loop.first:
            needs[loop.step].append(loop.first)

    def neighbours(file: str) -> list[str]:
        return [*needs[file], *(other for other in files if file in needs[other])]

    order = list(graphlib.TopologicalSorter(needs).static_order())
    for loop in loops:  # a cached step follows its first decoder at once
        if loop.step != loop.first:
            order.remove(loop.step)
            order.insert(order.index(loop.first) + 1, loop.step)
    seen: set[str] = set()
    for file in order:
        if file not in seen:
            group = reachable([file], neighbours)
            seen |= group
            yield [other for other in order if other in group]


def _opset_obstacle(parts: list[Part]) -> Separation | None:
    """Return a separation if some file cannot be converted to the one opset that the joined graph needs."""
    opset = max(LEAST_OPSET, *(part.opset for part in parts))
    for part in parts:
        try:
            if part.opset != opset:
                in_opset(read_model(part.path, light=True), opset)
        except InputError:
            return Separation(tuple(each.path for each in parts), Obstacle.OPSETS, (part.opset, opset))
    return None


def _pipeline(folder: Path, parts: Mapping[str, Part], linker: Linker) -> Pipeline:
    """Return the pipeline of one group of connected files, with the inputs that its caller feeds and its misfits."""
    links = tuple(link for link in linker.links if link.target.file in parts)
    loops = tuple(loop for loop in linker.loops if loop.first in parts)
    callers = CallerInputs(parts, links, loops)
    pipeline = Pipeline(folder, tuple(parts), links, loops, callers.ports, callers.dims, callers.lengths)
    return dataclasses.replace(pipeline, misfits=tuple(_misfits(pipeline, parts)))


def _misfits(pipeline: Pipeline, parts: Mapping[str, Part]) -> Iterator[Misfit]:
    """Yield each link whose output is declared with a type or a shape that its input does not take."""
    for link in _all_links(pipeline):
        target = parts[link.target.file]
        returned, taken = parts[link.source.file].outputs.get(link.source.port), target.inputs[link.target.port]
        if returned and (aspect := link_misfit(target, returned, taken)):
            yield Misfit(link, returned, taken, aspect)


def _all_links(pipeline: Pipeline) -> Iterator[Link]:
    """Yield the links between files and those inside each loop, in the order in which a run meets them."""
    for file in pipeline.files:
        yield from (link for link in pipeline.links if link.target.file == file)
        for loop in pipeline.loops:
            if loop.step == file:
                yield from _links_into_step(loop, pipeline.links)


def _links_into_step(loop: Loop, links: Sequence[Link]) -> Iterator[Link]:
    """Yield all that feeds a loop's cached step: what feeds its first decoder too, and then its caches."""
    if loop.step != loop.first:
        for link in links:
            if link.target.file == loop.first and link.target.port in loop.step_inputs:
                yield Link(link.source, End(loop.step, link.target.port))
    for cache, output in loop.caches.items():
        yield Link(End(loop.first, output), End(loop.step, cache))
    if not loop.switch:
        for cache, output in loop.updates.items():
            yield Link(End(loop.step, output), End(loop.step, cache))
