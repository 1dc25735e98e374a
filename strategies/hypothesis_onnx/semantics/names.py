"""What the names of dims, inputs and outputs suggest. Every pattern on such a name stands here.

A name is only a hint. It may turn a warning into a failure, and it never switches a check off.
"""

import re


def _is(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, name, re.IGNORECASE) is not None


def _has(pattern: str, name: str) -> bool:
    return re.search(pattern, name, re.IGNORECASE) is not None


# Dims.


def is_placeholder(dim: str) -> bool:
    """Whether a dim's name only says that it is dynamic, and so ties it to no other dim."""
    return _is(r"[\s?*_]*|-1|none|null|unk|unknown|dynamic|dyn|any", dim)


def is_made_up(dim: str) -> bool:
    """PyTorch names a dim after its input when the user gave it no name. The words in it then mean nothing."""
    return _is(r".*_dynamic_axes_\d+", dim)


def suggests_batch(dim: str) -> bool:
    """A product or a sum such as `batch*time` is no batch."""
    return _is(r"(?!.*(\*|\+| x )).*batch.*|n|b|bs|bsz", dim)


def suggests_side(dim: str) -> bool:
    return _is(r".*(height|width).*|h|w|rows|cols", dim)


def suggests_time(dim: str) -> bool:
    return _is(r".*(seq|len|time|frame|step|token|samples).*|t|l", dim)


def suggests_varying_size(dim: str) -> bool:
    """Whether the name promises a size that the caller chooses, which no weight should fix."""
    is_meant = ":" not in dim and not is_made_up(dim)
    return is_meant and (suggests_batch(dim) or suggests_side(dim) or suggests_time(dim))


def suggests_past(dim: str) -> bool:
    """The length of a cache that starts empty. That of cross-attention holds the encoder's output, and never is."""
    return _has("past|cache", dim) and not _has(r"encoder|(?<![a-z])enc|cross|\+|plus|total", dim)


def suggests_total(dim: str) -> bool:
    """The length of a cache and the new tokens together."""
    return _has(r"total|past.*plus", dim)


def suggests_other_sequence(dim: str) -> bool:
    """The length of what a decoder attends to, and not of its own tokens."""
    return _has(r"enc(oder|_)|image|audio|memory|src|source", dim)


# Masks.


def suggests_mask(name: str) -> bool:
    """`masked_ids` holds ids from which some were hidden, and is no mask."""
    return _has("mask(?!ed)", name)


def suggests_padding_mask(name: str) -> bool:
    """Whether a mask is named for hiding padding, which sets it apart from other masks of the same model."""
    return _has(r"att|pad|valid|(input|src|source|text|token|pixel|key|seq|x)s?_?mask", name)


def suggests_another_purpose(name: str) -> bool:
    """Whether a mask is named for picking labels, special tokens, image tokens or the like."""
    return _has(r"global|special|masked|head|loss|causal|image|vision|label|span", name)


def suggests_hiding_with_one(name: str) -> bool:
    """In PyTorch's `key_padding_mask`, true means hidden."""
    return _has("padding", name)


def is_attention_mask(name: str) -> bool:
    """Hugging Face's mask, whose integers are always 1 for a real token."""
    return "attention_mask" in name


# Other inputs.


def suggests_position_ids(name: str) -> bool:
    return _has("position", name)


def suggests_positions(name: str) -> bool:
    """Also the short `pos`, unless it stands for parts of speech."""
    return _has(r"position|(?<![a-z])pos(?!_?tag)(?![a-z])", name)


def suggests_embeddings(name: str) -> bool:
    return _has("embed", name)


def suggests_lengths(name: str) -> bool:
    """The length of each row of another input."""
    return _has(r"(?<![a-z])len(s|gths?)?$", name) and not _has("max|min|past", name)


def mentions_length(name: str) -> bool:
    return _has("len", name)


def suggests_history(name: str) -> bool:
    """A length that measures what came before this call."""
    return _has("past|cache|processed|offset", name)


def suggests_step_counter(name: str) -> bool:
    """A single number that says how many steps came before this call."""
    return _has(r"position|offset|start_?pos|(past|cache)_?(seq(uence)?_?)?len", name)


def suggests_part_bounds(name: str) -> bool:
    """A list of the places at which the parts of another input start."""
    return _has("offsets?|cu_seq|row_splits|indptr", name)


def suggests_starts_only(name: str) -> bool:
    """Offsets leave out the end of the last part. Other lists of bounds include it."""
    return _has("offset", name)


def suggests_boxes(name: str) -> bool:
    return _is("(?!.*(delta|reg|pred)).*(box(es)?|rois?|anchors|proposals)", name)


def suggests_size(name: str) -> bool:
    return _has("size|shape", name)


def suggests_patch_grid_of(name: str, patches: str) -> bool:
    """Whether one input gives the frames, rows and columns of the patches in another, as in Qwen2-VL."""
    return _has("grid_?thw", name) and "pixel" in patches and ("video" in patches) == ("video" in name)


# State that is passed from call to call.


def suggests_state(name: str) -> bool:
    return _has(r"state|cache|past|prev|buf|hist|(?<![a-z])[hc](_?in|_?0|x)?(?![a-z])", name)


def suggests_whole_cache(name: str) -> bool:
    """Whether an output or its dim promises the past and the new steps together."""
    return _has(r"present|total|\+", name)


def state_stem(name: str) -> tuple[str, ...]:
    """The name without the words that say which way it goes, so that past_key_values.0.key meets present.0.key."""
    words = re.findall(r"[a-z]+|\d+", name.lower().replace("key_values", "").replace("key_value", ""))
    directions = "past|present|prev|next|old|new|updated|in|out|input|output|init|final"
    return tuple(word for word in words if not _is(directions, word))


# Values that one file of an export passes to another.

# An encoder's output, and the inputs under which decoders take it.
_HABITS = {
    "last_hidden_state": ("encoder_hidden_states", "encoder_outputs"),
    "hidden_states": ("encoder_hidden_states",),
    "encoder_last_hidden_state": ("encoder_hidden_states",),
}


def is_generic(name: str) -> bool:
    """Whether exporters give this name to a value that the user left unnamed, so that unrelated models share it."""
    return _is(r"[a-z]?[\d_.:]*|(?:input|output|in|out|identity|data|tensor)s?[\d_.:]*|onnx::.*", name)


def is_taken_as(output: str, port: str) -> bool:
    """Whether exporters give one value these two names, as an encoder's output and as a decoder's input."""
    return port in _HABITS.get(output, ())


def encoder_input_behind(port: str) -> str | None:
    """The encoder's own input that a decoder takes again under this name."""
    return "attention_mask" if port == "encoder_attention_mask" else None


def suggests_cache_input(port: str) -> bool:
    return _has("past|cache", port) and not suggests_positions(port)


def suggests_own_mask(port: str) -> bool:
    """Whether a decoder's mask is named for its own tokens, and not for what it attends to."""
    return _has("decoder|target|tgt", port)


def lengths_stem(output: str) -> str:
    """The name of what a lengths output measures: `encoder_out` for `encoder_out_lens`."""
    return re.sub(r"[._]?len(s|gths?)?$", "", output, flags=re.IGNORECASE)
