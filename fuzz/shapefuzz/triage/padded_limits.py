"""Tells whether a limit on a length counts only the positions that are not padding, as RoBERTa's does."""

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.semantics.values import PaddedAxis
from shapefuzz.core.rules import Rule
from shapefuzz.search.oracle import Oracle

# A second table, which does count the padding, is often a few rows longer than the limit. This gets past its end.
_MARGIN = 8


def runs_if_padded(oracle: Oracle, failing: Recipe, rule: Rule) -> bool:
    """Whether the model takes an input that is well past the rule's limit, if all but its first position is padding."""
    space = oracle.space
    if not oracle.variant.semantics.padded_axes:
        return False
    labels = rule.condition.variables & failing.sizes.keys()
    longer = failing.resized({label: failing.sizes[label] + _MARGIN for label in labels})
    if rule.condition.holds(space.point(longer)):
        return False
    feed = space.feed(longer)
    for along in oracle.variant.semantics.padded_axes:
        if (along.is_text or along.masks) and not along.is_in_cache:
            feed = _mostly_padding(feed, along)
    return bool(oracle.variant.run(feed).outputs)


def _mostly_padding(feed: Feed, along: PaddedAxis) -> Feed:
    """Return the feed with padding at each position of this axis but the first.

    It is as long as before but has only one real position, so it runs if a limit counts only those.
    """
    _, hidden = along.marks[0]
    padded = dict(feed)
    filler = along.pad_ids[0] if along.is_text else 0
    for axes, value in ((along.padded, filler), (along.masks, hidden)):
        for name, axis in axes.items():
            padded[name] = np.array(feed[name])
            np.moveaxis(padded[name], axis, 0)[1:] = value
    return padded
