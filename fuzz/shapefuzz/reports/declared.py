"""The words for the ranges that the exporter declared."""

from hypothesis_onnx.inputs.space import Declaration, Space
from hypothesis_onnx.model.configs import ConfigProblem
from hypothesis_onnx.model.declared_ranges import ProblemKind, RangeProblem
from hypothesis_onnx.shapes.sizes import text, variables
from shapefuzz.core.text import first_of, shortened

_MOST_NAMED = 4
_PROBLEMS = {
    ProblemKind.DAMAGED: "are damaged",
    ProblemKind.STALE: "are of other inputs than the model has now",
    ProblemKind.UNCERTAIN: "cannot be matched to its dims with certainty",
}


def range_problem_note(problem: RangeProblem) -> str:
    return (
        f"The ranges in the file's metadata {_PROBLEMS[problem.kind]}, so they were not used: {problem.quoted!r}. "
        "State them with --dim."
    )


def config_problem_note(problem: ConfigProblem) -> str:
    return f"The model's {problem.file} was not used, since {problem.detail}."


def declaration_text(declaration: Declaration, space: Space) -> str:
    """Write a range as --dim takes it, or a context length as --where does."""
    if declaration.config:
        return f"{text(declaration.size, space.reading_order)} <= {declaration.written.high}"
    (label,) = variables(declaration.size)
    return f"{shortened(label)}={declaration.written}"


def _valid_sizes(declaration: Declaration, space: Space) -> str:
    """Write a range that the exporter declared. A lower end of 2 or less is PyTorch's default, and is left out."""
    written = declaration.written
    if written.spans[0].step > 1 or written.low > 2:
        return declaration_text(declaration, space)
    (label,) = variables(declaration.size)
    return f"{shortened(label)} up to {written.high}"


def declarer(declaration: Declaration) -> str:
    return declaration.config or "the exporter"


def declared_notes(space: Space) -> list[str]:
    """Say which upper ends a test keeps to, since the user may never have asked for them."""
    bounded = [each for each in space.declarations_in_force if each.written.high is not None]
    exported = [_valid_sizes(each, space) for each in bounded if not each.config]
    notes = []
    if exported:
        notes.append(
            f"The exporter vouches only for {first_of(exported, _MOST_NAMED)}. "
            "If you asked for more, PyTorch narrowed the range because the source branches on a size."
        )
    for each in bounded:
        if each.config:
            notes.append(f"The context length in {each.config} is taken as a range: {declaration_text(each, space)}.")
    return notes


def beyond_declared_note(exceeded: list[Declaration], space: Space, has_reference: bool) -> str:
    """Warn that the user's ranges reach beyond those of the export, where a graph can be wrong without raising."""
    ranges = first_of([f"{declaration_text(each, space)} by {declarer(each)}" for each in exceeded], _MOST_NAMED)
    warning = f"Warning: your ranges go beyond what was declared ({ranges}), where results may be wrong with no error."
    return warning if has_reference else f"{warning} --compare with the source settles that."
