"""Tells whether a limit on a length counts only the positions that are not padding, as RoBERTa's does."""

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.semantics.values import PaddedAxis
from shapefuzz.core.faults import PaddingAllowance
from shapefuzz.core.rules import Rule
from shapefuzz.search.oracle import Oracle

# A second table, which does count the padding, is often a few rows longer than the limit. This gets past its end.
_MARGIN = 8


def padding_allowance(oracle: Oracle, failing: Recipe, rule: Rule) -> PaddingAllowance | None:
    """Return how far past the rule's limit an input runs if all but its first position is padding. None if not at all.

    The longest is tried first, since an input that is refused costs little.
    """
    space, padded_axes = oracle.space, oracle.variant.semantics.padded_axes
    labels = rule.condition.variables & failing.sizes.keys()
    hidden = [along for along in padded_axes if (along.is_text or along.masks) and not along.is_in_cache]
    if not hidden:
        return None
    for extra in range(_MARGIN, -1, -1):
        longer = failing.resized({label: failing.sizes[label] + extra for label in labels})
        if rule.condition.holds(space.point(longer)):
            return None
        feed = space.feed(longer)
        for along in hidden:
            feed = _mostly_padding(feed, along)
        if oracle.variant.run(feed).outputs:
            has_an_end = extra < _MARGIN and len(labels) == 1
            pad_id = next((along.pad_ids[0] for along in hidden if along.is_text and along.pad_ids[0]), None)
            return PaddingAllowance(longer.sizes[min(labels)] if has_an_end else None, pad_id)
    return None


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
