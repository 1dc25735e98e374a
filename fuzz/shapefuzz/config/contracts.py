"""Plans what `init` measures, and makes one contract of those of a folder's pipelines."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from hypothesis_onnx.inputs.sizes import SizeSet
from shapefuzz.config import discovery
from shapefuzz.config.pipelines import Plan, plan_with_pipelines
from shapefuzz.config.project import Project
from shapefuzz.core.pipelines import Pipeline
from shapefuzz.core.results import Clause, Contract
from shapefuzz.reports.pipelines import WHOLE_LENGTH


def plan_contracts(project: Project, paths: Sequence[Path]) -> list[Plan]:
    """Return the models and pipelines that `init` measures, each with its settings.

    A pipeline's contract goes into its folder's table, which lists all the models in that folder. So where the user
    named only some of those, each file gets a contract of its own, and its pipeline keeps to them.
    """
    alone = project.plan(paths)
    named = {os.path.abspath(model) for model, _ in alone}
    plans = plan_with_pipelines(project, paths)
    for folder, settings in plans:
        inside = discovery.models_in(folder).models if settings.pipeline else ()
        if not all(os.path.abspath(model) in named or project.lists(model) for model in inside):
            return alone
    return plans


def folder_contract(drafts: Sequence[tuple[Pipeline, Contract]]) -> Contract:
    """Merge the contracts of a folder's pipelines into one, since the folder has a single table.

    It holds for all these pipelines, and for each of their files alone.
    """
    dims: dict[str, Clause] = {}
    for _, contract in drafts:
        for clause in contract.dims:
            dims[clause.name] = _narrower(dims[clause.name], clause) if clause.name in dims else clause
    where = {clause.value: clause for _, contract in drafts for clause in contract.where}
    for pipeline, _ in drafts:
        where |= {clause.value: clause for clause in _for_the_cached_steps(pipeline, dims)}
    known = {clause.name: clause for _, contract in drafts for clause in contract.known}
    # The report that is shown with it is one that failed, if any did.
    shown = max((contract for _, contract in drafts), key=lambda contract: contract.report.status == "failed")
    return dataclasses.replace(
        shown, dims=tuple(dims.values()), known=tuple(known.values()), where=tuple(where.values())
    )


def _narrower(first: Clause, second: Clause) -> Clause:
    """Return the clause for the sizes that two clauses on one dim share.

    The first one stands if either is not accepted or is a formula, or if they share no size.
    """
    if first.value == second.value or not first.accepted:
        return first
    ours, theirs = SizeSet.parse(first.value), SizeSet.parse(second.value)
    shared = ours and theirs and ours.intersection(theirs)
    if not shared or not second.accepted:
        return first
    return first if shared == ours else dataclasses.replace(second, value=str(shared))


def _for_the_cached_steps(pipeline: Pipeline, dims: dict[str, Clause]) -> list[Clause]:
    """Return `where` clauses that give each cached decoder the pipeline's limit on tokens, as in `past + 1 <= 1024`.

    The pipeline has one dim for all tokens. The cached decoder's file has `past` and `new` instead, so it needs this
    form when it is tested alone. Only a dim with a plain name can stand in a formula; any other `new` counts as 1.
    """
    clauses = []
    for lengths in pipeline.lengths.values():
        clause = dims.get(lengths.total)
        sizes = SizeSet.parse(clause.value) if clause and clause.accepted else None
        if lengths.past and lengths.past.isidentifier() and sizes and sizes.high is not None:
            new = lengths.new if lengths.new and lengths.new.isidentifier() else 1
            clauses.append(Clause(name="", value=f"{lengths.past} + {new} <= {sizes.high}", comment=WHOLE_LENGTH))
    return clauses
