"""Carries what the user says about a file over to the pipeline that it is in."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from hypothesis_onnx.inputs.sizes import SizeSet
from shapefuzz.config.names import WORDS_OF_FORMULAS
from shapefuzz.config.project import Project
from shapefuzz.core.pipelines import End, Pipeline
from shapefuzz.core.settings import Settings
from shapefuzz.reports.pipelines import loop_notes


def pipeline_settings(
    project: Project, pipeline: Pipeline, company: Sequence[Path], base: Settings | None = None
) -> Settings:
    """Return the settings of a pipeline, joined with the ranges, values and known findings of each of its files.

    It keeps within the ranges of each file, whatever that file calls its dims. `company` lists all models of this run.
    """
    stated = project.settings_for(project.stand_in(pipeline), company, base)
    dims, values, known = dict(stated.dims), dict(stated.values), dict(stated.known)
    where = list(stated.where)
    for file, path in zip(pipeline.files, pipeline.paths, strict=True):
        own = project.settings_for(path, company)
        for name, spec in own.dims.items():
            label = pipeline.dims[file].get(name)
            # A line that is for all the files gives way to one that uses the pipeline's own name for the dim.
            gives_way = label in stated.dims and stated.dims.get(name) == spec
            sizes = SizeSet.parse(spec)  # a formula is over the file's own dims, and is not carried over
            if label and sizes and not gives_way:
                dims[label] = _within(dims[label], sizes) if label in dims else spec
        for name, spec in own.values.items():
            port = pipeline.inputs.get(End(file, name))
            gives_way = port is not None and port.name in stated.values and stated.values.get(name) == spec
            if port and not gives_way:
                values[port.name] = spec
        for formula in (*own.where, *_bounds_on_the_past(pipeline, file, own.dims)):
            if translated := _translated(pipeline, file, formula):
                where.append(translated)
        known = {**own.known, **known}
    return dataclasses.replace(
        stated,
        pipeline=pipeline,
        dims=dims,
        values=values,
        where=tuple(dict.fromkeys(where)),
        known=known,
        notes=(*stated.notes, *loop_notes(pipeline)),
    )


def _within(spec: str, sizes: SizeSet) -> str:
    """The sizes of a spec that are also among these. It stays as it is if there are none, or if it is a formula."""
    stated = SizeSet.parse(spec)
    shared = stated and stated.intersection(sizes)
    return str(shared) if shared else spec


def _bounds_on_the_past(pipeline: Pipeline, file: str, dims: Mapping[str, str]) -> list[str]:
    """Return the upper end of a cached step's range for its past as a condition, such as `past <= 1023`.

    The past is no dim of the pipeline, so its range carries over only as a condition, through `_translated`.
    """
    past = pipeline.lengths[file].past if file in pipeline.lengths else None
    sizes = SizeSet.parse(dims[past]) if past and past in dims else None
    return [f"{past} <= {sizes.high}"] if sizes and sizes.high is not None else []


def _translated(pipeline: Pipeline, file: str, formula: str) -> str | None:
    """Return a file's condition in the pipeline's dims, or None if it names something that the caller does not choose.

    `past + new <= 1024` becomes `(total - 1) + 1 <= 1024`.
    """
    meanings = dict(pipeline.dims[file])
    lengths = pipeline.lengths.get(file)
    if lengths and lengths.past and lengths.past in formula:
        # The last step of a generation has all but one of the tokens in its cache.
        meanings[lengths.past] = f"({lengths.total} - 1)"
        meanings[lengths.new or ""] = "1"
    for loop in pipeline.loops:
        if loop.switch and loop.step == file:
            reads_cache = loop.switch.step_branch == "then_branch"
            meanings[loop.switch.input] = str(int(reads_cache))
    meanings |= {word: word for word in WORDS_OF_FORMULAS}

    names = sorted(filter(None, meanings), key=len, reverse=True)
    any_name = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, names))})(?![\w:])")
    has_unknown_name = re.search(r"[^\W\d]", any_name.sub("", formula))
    if has_unknown_name:
        return None
    return any_name.sub(lambda found: meanings[found[0]], formula)
