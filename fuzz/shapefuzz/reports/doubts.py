"""The words for sizes that run, but at which a node does something that may give wrong numbers."""

from collections.abc import Iterator, Mapping

from hypothesis_onnx.inputs.space import Space
from shapefuzz.core.rules import Doubt, Limit, Oddity, joined
from shapefuzz.reports.conditions import failing_text
from shapefuzz.reports.filling import Describe

# What the node does.
_ODDITIES = {
    Oddity.WHOLE_PERIOD: "pads a whole period where the source may pad nothing",
    Oddity.CONSTANT_ROW_LENGTH: "splits a position into row and column by a constant that is not the width",
    Oddity.NOTHING_TO_REDUCE: "takes a mean, a sum or the like of no entries",
}


def not_offered_texts(doubts: Mapping[Limit, Doubt], space: Space) -> Iterator[str]:
    """Say why the flags of a failure leave out the sizes that break these limits."""
    for doubt, sizes in _by_oddity(doubts, space):
        yield f"when {sizes}, the graph {_ODDITIES[doubt.oddity]}, so those sizes are not offered"


def doubt_notes(doubts: Mapping[Limit, Doubt], space: Space, describe: Describe) -> Iterator[str]:
    """Say the same of a model that has no flags to offer."""
    for doubt, sizes in _by_oddity(doubts, space):
        said = f"When {sizes}, a node such as {describe(doubt.node)} {_ODDITIES[doubt.oddity]}"
        yield f"{said}, so the result may be wrong. Check with --compare."


def contract_reason(doubt: Doubt) -> str:
    return f"at other sizes the graph {_ODDITIES[doubt.oddity]}"


def _by_oddity(doubts: Mapping[Limit, Doubt], space: Space) -> Iterator[tuple[Doubt, str]]:
    """Yield the first doubt of each sort, with the words for all the sizes that such doubts are about."""
    for oddity in Oddity:
        alike = {limit: doubt for limit, doubt in doubts.items() if doubt.oddity is oddity}
        if alike:
            yield next(iter(alike.values())), failing_text(~joined(alike), space)
