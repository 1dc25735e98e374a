"""The words for sizes that run, but at which a node does something that may give wrong numbers."""

from collections.abc import Iterator, Mapping

from hypothesis_onnx.inputs.space import Space
from shapefuzz.core.rules import Limit, Oddity, OddNode, joined
from shapefuzz.reports.conditions import failing_text
from shapefuzz.reports.filling import Describe

# What the node does.
_ODDITIES = {
    Oddity.WHOLE_PERIOD: "pads a whole period where the source may pad nothing",
    Oddity.CONSTANT_ROW_LENGTH: "splits a position into row and column by a constant that does not fit the picture",
    Oddity.NOTHING_TO_REDUCE: "takes a mean, a maximum or a minimum of no entries",
}


def doubt_notes(doubts: Mapping[Limit, OddNode], space: Space, describe: Describe) -> Iterator[str]:
    """Yield one note for each oddity, with all the sizes at which some node has it."""
    for oddity, does in _ODDITIES.items():
        alike = {limit: odd.node for limit, odd in doubts.items() if odd.oddity is oddity}
        if alike:
            sizes, node = failing_text(~joined(alike), space), describe(next(iter(alike.values())))
            yield f"When {sizes}, a node such as {node} {does}, so the result may be wrong. Check with --compare."


def contract_reason(odd: OddNode) -> str:
    return f"at other sizes the graph {_ODDITIES[odd.oddity]}"
