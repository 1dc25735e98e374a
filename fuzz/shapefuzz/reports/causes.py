"""The words for each cause, and for what to do about it."""

from shapefuzz.core.causes import Cause, Why
from shapefuzz.reports.filling import Describe, Filler

_A_LIMIT = "that is a limit of the model, unless the export cut the table short"
_FROM_THE_SHAPE = "build it from the input's shape when you export"
# Each cause, with what to do about it.
_CAUSES: dict[Why, tuple[str, str]] = {
    Why.STALE_STORED_SHAPE: (
        "the file says that {node} gives {0}, but it gives {1}",
        "delete the stale shapes: del model.graph.value_info[:]",
    ),
    Why.FINDS_NOTHING: (
        "{node} finds nothing and gives {0}",
        "guard what follows with an If on the count, or pad the result to one row",
    ),
    Why.RETURNS_NOTHING: ("{node} finds nothing and gives {0}", "let callers expect zero rows"),
    Why.MAKES_EMPTY: ("{node} gives the empty {0}", ""),
    Why.EMPTIES: ("{node} shrinks {0} to the empty {1}", ""),
    Why.DROPS_EVERY_AXIS: (
        "{node} names no axes, so it drops every axis of size 1 and gives {0} in place of {1}",
        "name the axes to drop, as in squeeze(dim)",
    ),
    Why.TAKES_OTHER_BRANCH: ("{node} takes its other branch and gives {0} in place of {1}", ""),
    Why.CHANGES_RANK: ("{node} gives {0} in place of {1}", ""),
    Why.CLAMPS_TO_TABLE: ("{node} asks for {0} entries of a table that has {1}, and clamps; " + _A_LIMIT, ""),
    Why.READS_PAST_TABLE: ("{node} reads past the end of a table of {0} rows; " + _A_LIMIT, ""),
    Why.SMALLER_THAN_KERNEL: ("{node} gets {0}, too small for its kernel, which spans {1}", ""),
    Why.FEWER_THAN_K: ("{node} asks for the best {0} of only {1}", "limit k to the size of that axis with a Min"),
    Why.REFLECTS_TOO_MUCH: ("{node} cannot reflect {0}, since each pad must be shorter than its axis", ""),
    Why.DROPS_TRACED_AXIS: (
        "{node} is told to drop an axis of {0} whose size is not 1",
        "if it was 1 only by chance when the model was traced, export again with a larger size there",
    ),
    Why.CONSTANT_STATE: (
        "{node} has a constant initial state of shape {0}, which does not follow {1}",
        _FROM_THE_SHAPE,
    ),
    Why.CONSTANT_OPERAND: ("{node} has a constant operand of shape {0}, which does not follow {1}", ""),
    Why.MAKES_CONSTANT: ("{node} always gives {0}, which does not follow {1}", _FROM_THE_SHAPE),
    Why.FIXED_WIDTH: ("{node} has weights for {0} features, and gets {1}", ""),
    Why.CONSTANT_PARTS: (
        "{node} cuts axis {1} of {2} into the constant parts {0}",
        "if a Python loop over that axis was traced, work on the whole tensor, or script the loop",
    ),
    Why.CONSTANT_TRIP_COUNT: (
        "{node} has the constant trip count {0}",
        "take the number of turns from the input's shape when you export",
    ),
    Why.STOPS_FOLLOWING: (
        "{node} gives {0} for {1}, just as it does for {2}",
        "if that size was traced, compute it from the input's shape when you export",
    ),
    Why.UPSAMPLES_TO_MISFIT: (
        "{node} gives {0}, which must fit {1}",
        "resize to the other tensor's own shape, or pad the input",
    ),
    Why.GIVES_MISFIT: ("{node} gives {0}, which must fit {1}", ""),
    Why.MOVES_ROWS: (
        "{node} reads {0} as {1}, which moves values between samples",
        "if axes are meant to change places, transpose first",
    ),
    Why.MOVES_BATCH: ("{node} puts the batch on an axis that {0:node} works along", ""),
    Why.IN_TRAINING_MODE: (
        "{node} is in training mode, and takes its statistics from the batch",
        "call model.eval() before you export",
    ),
    Why.DAMAGED_WEIGHT: ("{node} has NaN or infinity in its weight {0!r}", "check the weights that were exported"),
    Why.GROWS_FROM_ONE: ("{node} gives {0} where {1!r} is 1; where it is {2}, the output is as declared", ""),
    Why.MISNAMED_AXIS: (
        "axis {0} of {1!r} is called {2!r}, but is not always as long as that dim",
        "if that is meant, give the axis a name of its own when you export",
    ),
    Why.STALE_NUMBER: (
        "{1!r} is declared with the fixed size {2}, which the graph does not keep to",
        "give axis {0} of that output a name when you export",
    ),
    Why.TWO_WILDCARDS: ("{node} has the target {0}, and only one size may be -1", "write out all sizes but one"),
    Why.AMBIGUOUS_WILDCARD: (
        "{node} cannot work out the -1 in {0} for an empty tensor",
        "write that size out in place of the -1",
    ),
    Why.FOLDS_BATCH: ("{node} has the constant target {0}, which folds the batch into one row", ""),
    Why.CONSTANT_TARGET: ("{node} has the constant target {0}, which does not follow its input {1}", ""),
    Why.BAKED_INTO_TARGET: ("{node} has the size {1} baked into its target {0}", "export again with that size dynamic"),
    Why.TARGET_DOES_NOT_FIT: ("{node} has the target {0}, which does not fit {1}", ""),
    Why.FOLDS_FIRST_AXIS: ("{node} folds the first axis into another: {0} becomes {1}, and {2} becomes {3}", ""),
    Why.LOSES_NAME: ("the runtime removes the {0} next to it, and the name goes too", "take that {0} out"),
    Why.MOVES_CHANNELS: (
        "the converter moves axis 1 of each input to the end",
        "convert again with that layout kept (onnx2tf: -kat)",
    ),
    Why.MOVES_CHANNELS_AND_RESPELLS: (
        "the converter moves axis 1 of each input to the end; "
        "it respells the name as {1!r}, so an option that names {0!r} can miss",
        "convert again with that layout kept (onnx2tf: -kat), under a name without punctuation",
    ),
}


def cause_text(cause: Cause, describe: Describe) -> str:
    return Filler(describe).format(_CAUSES[cause.why][0], *cause.facts, node=describe(cause.node))


def advice_text(cause: Cause) -> str | None:
    return Filler().format(_CAUSES[cause.why][1], *cause.facts) or None
