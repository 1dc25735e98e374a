"""The words for each cause, and for what to do about it."""

from shapefuzz.core.causes import Cause, Why
from shapefuzz.reports.filling import Describe, Filler

_A_LIMIT = "that is usually a limit of the model, unless the export froze it at the example's length"
_FROM_THE_SHAPE = "build it from the input's shape when you export"
_POOL_IT_ALL = "pool over the whole axis, as with amax or mean, and not with a kernel of the traced length"
_COMPUTE_IT = "compute that size from the input's shape when you export"
_IN_ITS_TARGET = "in its target shape {0}, where its input now has another size"
_STALE = "{node} gives {1}, but the file says that it gives {0}, so the runtime expects {2}"
_NEEDS = "{node} gives {0}, but {2:node} needs it to give {1}"
_PAD_OR_RESIZE = "pad the input to a size that works, or make each upsampling a resize to the other tensor's own shape"
# Each cause, with what to do about it. Advice is given only where it addresses that very cause.
_CAUSES: dict[Why, tuple[str, str]] = {
    Why.STALE_STORED_SHAPE: (
        _STALE,
        "delete the shapes that the file states for inner values: del model.graph.value_info[:]",
    ),
    Why.STALE_STORED_AXES: (_STALE, "in model.graph.value_info, give each axis that differs a name of its own"),
    Why.SHARED_DIM_NAME: (
        "an axis of {1!r} and one of {3!r} are both called {0!r}, so the runtime takes them for equal, "
        "but their sizes are {2} and {4}",
        "leave those axes without a name, or give each a name of its own",
    ),
    Why.FINDS_NOTHING: (
        "{node} finds nothing and gives {0}",
        "skip what follows with an If when nothing is found, or pad the result to one row",
    ),
    Why.RETURNS_NOTHING: ("{node} finds nothing and gives {0}", "let callers expect zero rows"),
    Why.MAKES_EMPTY: ("{node} makes an empty tensor of shape {0}", ""),
    Why.EMPTIES: ("{node} shrinks {0} to {1}, which is empty", ""),
    Why.DROPS_EVERY_AXIS: (
        "{node} names no axes, so it drops every axis of size 1: it gives {0} here, and {1} for an input that works",
        "name the axes to drop, as in squeeze(dim)",
    ),
    Why.TAKES_OTHER_BRANCH: (
        "the branches of {node} differ in their number of axes: it gives {0} here, and {1} for an input that works",
        "",
    ),
    Why.FIXED_WINDOW: (
        "{node} has a window of fixed size, so it gives {0} here, and the squeeze after it needs {1}",
        _POOL_IT_ALL,
    ),
    Why.MORE_WINDOWS: (
        "{node} has a window of fixed size, so it gives {0} here, but {2:node} needs it to give {1}",
        _POOL_IT_ALL,
    ),
    Why.MORE_ROWS: ("{node} has a window of fixed size, so it gives {0} here, but the output needs {1}", _POOL_IT_ALL),
    Why.WINDOW_OVERHANGS: ("{node} gets {0}, which is smaller than its window {1}, and gives a result anyway", ""),
    Why.CHANGES_RANK: ("{node} gives {0} here, but {1}, with another number of axes, for an input that works", ""),
    Why.CLAMPS_TO_TABLE: ("{node} needs a table of {0} entries, but its table has {1}; " + _A_LIMIT, ""),
    Why.READS_PAST_TABLE: ("{node} reads past the end of a table of {0} rows; " + _A_LIMIT, ""),
    Why.CONSTANT_STRIDE: (
        "the indices of {1:node} are computed with fixed strides, of which the largest is the {0} in {node}; "
        "they reach past the {2} entries that there are for this input",
        "",
    ),
    Why.CONSTANT_TRIP_COUNT: (
        "{node} has the constant trip count {0}, but this input needs {1}",
        "take the trip count from the input's shape when you export",
    ),
    Why.UNROLLED: (
        "{node} is the last of {0} steps that each read a constant place along {2}, as when a Python loop is traced",
        "work on the whole tensor, or script the loop so that it follows the input's length",
    ),
    Why.FIXED_TRIPS: (
        "{node} reads one place along {2} on each trip of a Loop that has the constant trip count {0}",
        "take the trip count from the input's shape when you export",
    ),
    Why.ONE_WINDOW: (
        "{node} has a window of the fixed size {1}, which does not grow with its input",
        _POOL_IT_ALL,
    ),
    Why.FIXED_PICKS: (
        "{node} reads constant places along {2}, and nothing reads past the first {1}",
        "if those places were traced, compute them from the input's shape when you export",
    ),
    Why.OVERFLOWS: ("{node} computes {0:,} from the input's size, but {1} holds whole numbers only up to {2:,}", ""),
    Why.SMALLER_THAN_KERNEL: ("{node} gets {0}, too small for its kernel, which spans {1}", ""),
    Why.SMALLER_THAN_KERNEL_IF_PADDED: (
        "{node} gets {0}, too small for its kernel, which spans {1}, even though its padding adds {2}",
        "",
    ),
    Why.FEWER_THAN_K: (
        "{node} asks for the best {0} of only {1}",
        "take the smaller of k and the size of that axis, with a Min, and do so wherever else k is used",
    ),
    Why.ROTATES_TOO_MUCH: ("{node} is set to rotate {0} entries of each head, but a head has only {1}", ""),
    Why.PER_COLUMN_CONSTANT: ("{node} has the constant {0!r} for {1} columns, but this input gives it {2}", ""),
    Why.FAILS_ONCE_OPTIMISED: (
        "{node} takes this input as it is written, and fails only once the runtime's optimiser has rewritten the graph",
        "set the session's graph_optimization_level to ORT_DISABLE_ALL, or try the levels above that",
    ),
    Why.REFLECTS_TOO_MUCH: ("{node} pads {0} by mirroring it, which needs each axis to be longer than its padding", ""),
    Why.DROPS_TRACED_AXIS: (
        "{node} is told to drop axis {1} of {0}, but only an axis of size 1 can be dropped",
        "if that axis was 1 only by chance when the model was traced, export again with a larger size there",
    ),
    Why.DOES_NOT_DIVIDE: ("{node} must divide an axis of size {0} by {1}, which leaves a remainder", ""),
    Why.CUTS_INTO_BLOCKS: ("{node} splits axis {0} of {1} by {3}, but {2} is not a multiple of {3}", ""),
    Why.CONSTANT_PARTS: (
        "{node} cuts axis {1} of {2} into the constant parts {0}, which do not add up to its size",
        "if a Python loop over that axis was traced, work on the whole tensor, or script the loop",
    ),
    Why.CONSTANT_STATE: (
        "{node} has a constant initial state of shape {0}, which does not fit its input {1}",
        _FROM_THE_SHAPE,
    ),
    Why.CONSTANT_OPERAND: ("{node} combines a constant of shape {0} with {1}, and the two do not fit", ""),
    Why.FIXED_WIDTH: ("{node} has weights for {0} features, but its input {1} has {2}", ""),
    Why.FROZEN_WIDTH: ("{node} multiplies by a constant that is for {0} entries, but its input {1} has {2}", ""),
    Why.MAKES_CONSTANT: (
        "{node} has a constant size, so it gives {0}, but {2:node} needs it to give {1}",
        _COMPUTE_IT,
    ),
    Why.UPSAMPLES_TO_MISFIT: (_NEEDS, _PAD_OR_RESIZE),
    Why.UPSAMPLES_ROUNDED: (
        "{3:node} rounds a size of {5}, which its stride of {4} does not divide; later " + _NEEDS,
        _PAD_OR_RESIZE,
    ),
    Why.ROUNDS_ONE_BRANCH: (
        "{node} rounds a size of {1}, which its stride of {0} does not divide, on the way to one operand of {2:node}",
        "",
    ),
    Why.GIVES_MISFIT: (_NEEDS, ""),
    Why.SKIPS_ENTRIES: ("{node} keeps only one entry in {3}, so it gives {0}, but {2:node} needs it to give {1}", ""),
    Why.UNEVEN_PHASES: (
        "{node} and {0:node} each keep one entry in {1} of an axis of size {2}, so they give {3} and {4} entries",
        "pad that axis to a multiple of {1} first; tracing drops a padding that the traced size did not need",
    ),
    Why.CONSTANT_BOUNDS: (
        "{node} cuts at the constant bounds {0}:{1}, which do not follow the input, so {2:node} gets {3} beside {4}",
        "if those bounds were traced, compute them from the input's shape when you export",
    ),
    Why.BRANCHES_DISAGREE: (
        "{node} gets {0} by way of {1:node} and {2} by way of {3:node}; the graph does not show which of them is wrong",
        "",
    ),
    Why.PADS_NEEDLESSLY: (
        "{node} pads {0} to {1}, but {2:node} takes this input if nothing is added",
        "add no padding where the size already fits, as (-size) % block does",
    ),
    Why.PADDING_STAYS: ("{node} pads {0} to {1}, and nothing cuts that padding off again before {2:node}", ""),
    Why.FROZEN_PADDING: (
        "{node} adds fixed amounts, so it pads {0} to {1}, but {3:node} needs it to give {2}",
        "if those amounts were traced, compute them from the input's shape when you export, as (-size) % block",
    ),
    Why.IDLE_PADDING: (
        "{node} adds nothing, since its amounts are fixed at 0, so it gives {0}, but {2:node} needs it to give {1}",
        "if those amounts were traced, compute them when you export, as the difference between the two tensors' sizes",
    ),
    Why.SIZED_BY_CONSTANT: ("{node} takes the shape {0} from a constant, but {2:node} needs it to give {1}", ""),
    Why.STRETCHES_OUTPUT: ("{node} has a constant of shape {0}, so it broadcasts {1} to {2}", ""),
    Why.STRETCHES_TO_CONSTANT: (
        "{node} has a constant of shape {0}, so it broadcasts {1} to {2}, which does not fit at {3:node}",
        "if that constant was traced from a size, build it from the input's shape when you export",
    ),
    Why.REGROUPS_SAMPLES: (
        "{node} reads {0} as {1}, which merges or splits the samples",
        "keep the batch as an axis of the target shape, as in view(batch, -1)",
    ),
    Why.MOVES_ROWS: (
        "{node} reads {0} as {1}, which moves values between samples",
        "if axes are meant to change places, transpose first",
    ),
    Why.GROUPS_OTHER_ROWS: (
        "{node} reads {0} as {1}, which groups the wrong rows: its input holds {2} whole batches one after another, "
        "so neighbouring rows belong to different samples",
        "reshape to [{2}, batch, ...], and transpose if the batch must come first",
    ),
    Why.GROUPS_SAMPLES: (
        "{node} puts the samples into groups of {0}, as frames are put into clips",
        "if a whole group is meant to be one sample, its parts may affect each other, so list this as known",
    ),
    Why.PAIRS_SAMPLES: (
        "{node} multiplies each sample with every other, so its result has the batch on two axes",
        "if this is attention, it runs along the batch: pass batch_first=True, or transpose its input",
    ),
    Why.ROWS_IN_TWO_ORDERS: (
        "{node} gets its rows in two orders: one operand repeats each sample (a, a, b, b), "
        "and another repeats the whole batch (a, b, a, b)",
        "repeat both in the same way, as with repeat_interleave on each",
    ),
    Why.SHIFTS_ROWS: ("{node} cuts along an axis that holds all samples together, and not within each sample", ""),
    Why.MOVES_BATCH: ("{node} puts the batch on an axis that {0:node} works along", ""),
    Why.WORKS_ALONG_BATCH: ("{node} works along axis {0} of its input, which is the batch", ""),
    Why.RECURS_ALONG_BATCH: (
        "{node} takes the batch for its sequence, so each sample gets the state of the one before",
        "pass batch_first=True, or transpose its input",
    ),
    Why.REDUCES_ALL_AXES: (
        "{node} reduces its whole input to one number, and so all the samples together",
        "name the axes to reduce, and leave out the batch",
    ),
    Why.SHARES_FILTERS: (
        "{node} takes its filters from the batch, and applies those of every sample to every sample",
        "give each sample only its own filters, as a convolution with one group for each sample does",
    ),
    Why.SHARES_INDICES: (
        "{node} reads every sample at the indices of all samples",
        "index the batch too, as in x[arange(batch), index], or use gather",
    ),
    Why.BROADCASTS_SAMPLES: (
        "the operands of {node} hold the batch on different axes, so it broadcasts each sample against every other",
        "give both operands the same number of axes, with the batch on the same one",
    ),
    Why.WRITES_WRONG_STATE: (
        "what {node} hands on as {1!r} is not what {0:node} needs",
        "",
    ),
    Why.IGNORES_STATE: ("{node} does not depend on the cache or state, so it starts afresh with each piece", ""),
    Why.IGNORES_MASK: ("{node} combines positions and does not depend on {0!r}, so it takes the padding in", ""),
    Why.IN_TRAINING_MODE: (
        "{node} is in training mode, and takes its statistics from the batch",
        "call model.eval() before you export",
    ),
    Why.DAMAGED_WEIGHT: ("{node} has NaN or infinity in its weight {0!r}", "check the weights that were exported"),
    Why.MOVES_AXIS: (
        "{node} moves {0!r} away from axis {1}, where output {2!r} declares it, and it ends up on axis {3}",
        "move it back before the output, or declare the output's axes in their real order",
    ),
    Why.STOPS_FOLLOWING: (
        "{node} gives {0}, but would have to give {1} for the output to follow {2!r}",
        "if that size was traced, compute it from the input's shape when you export",
    ),
    Why.BATCH_NAMED_TWICE: (
        "axis {0} of output {1!r} is called {2!r} too, but its size has nothing to do with the batch",
        "give that axis a name of its own when you export",
    ),
    Why.CONSTANT_AXIS: ("axis {0} of output {1!r} is called {2!r}, but the graph always gives it the size {3}", ""),
    Why.ROUNDS_AXIS: (
        "axis {0} of output {1!r} is called {2!r}, but the graph rounds that size {3} to a multiple of {4}",
        "pad the input to such a multiple and crop the output, or give the axis a name of its own when you export",
    ),
    Why.MISNAMED_AXIS: (
        "axis {0} of output {1!r} is called {2!r}, but does not always have the size that the inputs give that name",
        "if that is meant, give the axis a name of its own when you export",
    ),
    Why.STALE_NUMBER: (
        "axis {0} of output {1!r} is declared with the fixed size {2}, but the graph gives it another size",
        "declare the real size of axis {0} of that output, or give the axis a name if its size varies",
    ),
    Why.TWO_WILDCARDS: ("{node} has the target {0}, and only one size may be -1", "write out all sizes but one"),
    Why.AMBIGUOUS_WILDCARD: (
        "{node} cannot work out the -1 in its target shape {0} for an empty tensor",
        "write that size out in place of the -1",
    ),
    Why.FOLDS_BATCH: ("{node} has the constant target {0}, which folds the batch into one row", ""),
    Why.FOLDS_INTO_AXIS: (
        "{node} folds the batch into axis {2} as it turns {0} into {1}, and {3:node} takes only one size there",
        "",
    ),
    Why.CONSTANT_TARGET: ("{node} has the constant target {0}, which does not follow its input {1}", ""),
    Why.BAKED_INTO_TARGET: ("{node} has the fixed size {1} " + _IN_ITS_TARGET, _COMPUTE_IT),
    Why.BAKED_AT_AXIS: ("{node} has the fixed size {1} for axis {2} " + _IN_ITS_TARGET, _COMPUTE_IT),
    Why.BAKED_BATCH: ("{node} has the fixed size {1} in its target shape {0}, where the batch belongs", _COMPUTE_IT),
    Why.BAKED_SIDES: ("{node} has the fixed size {1} x {2} " + _IN_ITS_TARGET, _COMPUTE_IT),
    Why.TARGET_DOES_NOT_FIT: (
        "{node} is asked for the shape {0}, but its input {1} has the wrong number of elements for that",
        "",
    ),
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
    text = Filler(describe).format(_CAUSES[cause.why][0], *cause.facts, node=describe(cause.node))
    if cause.also_held_by:
        text += f"; changing that would not help, since the weights of {describe(cause.also_held_by)} fix the size too"
    return text


def advice_text(cause: Cause) -> str | None:
    if not cause.has_advice:
        return None
    return Filler().format(_CAUSES[cause.why][1], *cause.facts) or None
