"""The words for why a fault is only a warning."""

from hypothesis_onnx.inputs.space import MOST_ASPECT_RATIO, MOST_SAMPLE_ELEMENTS
from shapefuzz.core.text import shell_word
from shapefuzz.core.warning_reasons import Because, WarningReason

_UNUSUAL = {
    "empty": "it needs an empty input",
    "values": "it needs {values} in {input!r}",
    "left padding": "it needs a left-padded mask in {input!r}",
    "part": "it needs an empty part in {input!r}",
    "sliver": f"it was seen only where the sides differ by more than {MOST_ASPECT_RATIO}:1",
    "generation": "{input!r} then counts beyond the model's last position, which may be the limit that is meant",
}
_REASONS = {
    Because.HUGE_INPUT: f"it was seen only with over {MOST_SAMPLE_ELEMENTS // 10**6} million elements in one sample",
    Because.UNDECLARED_SIZE: "that is outside {0}, which {1} declares",
    Because.GUESSED_VALUES: "the values of {0!r} are only a guess; state them with --values or --sample",
    Because.SIZES_OF_A_SAMPLE: "the sizes in your sample's {0!r} need not fit inputs of other shapes",
    Because.ALL_PADDING: "it needs a whole row of {0!r} to be one special id",
    Because.SPECIAL_ID: "it needs a special id, such as padding, among the tokens of {0!r}",
    Because.COUNTED_ID: "that id is a placeholder in {0!r}, and a caller must fit its number to {1}",
    Because.FOLLOWS_MAGNITUDES: "it goes away with smaller values",
    Because.NEVER_FINITE: "no generated input gives finite results; try --sample",
    Because.NOTHING_PASSED: "this is the commonest error; the model may well run on a real input",
    Because.NO_RESULT: "that is a fault unless the model is meant to return nothing there",
    Because.NOTHING_FOUND: "that is valid, but some language bindings refuse an empty tensor",
    Because.TOO_SMALL_FOR_DECLARED: "large inputs give the declared size, so this may be too small for a fixed crop",
    Because.STALE_NUMBER: "the declared number may just be stale",
    Because.DECLARED_SCALAR: "the output is declared as a scalar, which may mean that its rank is unknown",
    Because.RANDOM_OPERATOR: "a random operator explains it; if that is a dropout, call model.eval() before you export",
    Because.QUANTISED: "dynamic quantisation takes one scale from the whole tensor, by design",
    Because.NO_FLOAT_COPY: "dynamic quantisation may explain it, and no float copy could be made to tell",
    Because.PADDING_IN_FRONT: ("it was seen only with padding in front, as when several prompts are generated at once"),
    Because.OTHER_PAD_ID: "it was not seen with the pad id 0, so it is a fault only if you pad with another id",
    Because.PADDED_SIGNAL: "that is a fault if you pad; it fails only under --strict, since the input is no text",
    Because.PADDED_TO_NAN: "the padded input gives NaN or infinity",
    Because.TAKES_LAST_POSITION: "the model takes the last position even if that is padding, so pad as it was trained",
    Because.NO_DECODER: "that is a fault if a stream is meant to give exactly what one call gives",
    Because.MAY_READ_ONLY_THE_START: "that is a fault if those positions were traced from the input's length",
    Because.MAY_BE_PAIRS: "that is a fault unless it is meant to be a table of pairs",
    Because.BOTH_REFUSE: "the same input fails in the reference too, so this is no fault of the export: {0}",
    Because.NOT_CONFIRMED: "that node works along the batch, but no run showed an effect over the tolerance",
}


def warning_text(warning: WarningReason) -> str:
    """Say why a fault is only a warning, with the flag that would settle a guess."""
    if warning.unusual:
        return _UNUSUAL[warning.unusual.kind].format(**vars(warning.unusual))
    if warning.because is Because.MAY_NOT_BE_PADDING:
        mask = str(warning.facts[0])
        return f"that {mask!r} marks padding is only a guess; if it does, add --mask {shell_word(mask)}"
    if warning.because is Because.MAY_NOT_BE_BATCH:
        name, axis = warning.facts
        flag = f"--batch-dim {shell_word(f'{name}:{axis}')}"
        return f"that axis {axis} of {name!r} is a batch is only a guess; say so with {flag}, or deny it with none"
    return _REASONS[warning.because].format(*warning.facts)
