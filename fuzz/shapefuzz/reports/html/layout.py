"""Places a graph's boxes in rows, with a lane of its own for each edge that passes a row."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from shapefuzz.core.text import printable
from shapefuzz.reports.html.case_graph import Box

BOX_WIDTH = 264
_LANE_WIDTH = 8
_GAP = 18
_ROW_GAP = 30
_LINE_HEIGHT = 17
# From the top of a line to the foot of its letters, which is where SVG places a text.
_BASELINE = 13
_PADDING = 9
_MARGIN = 12
_MOST_CHARACTERS = 33
# The first line is bold, and an operator shares it with a mark.
_MOST_INPUT_CHARACTERS = 26
_MOST_OP_CHARACTERS = 19

# A box by its place, or an edge by its two ends.
Slot = int | tuple[int, int]


@dataclass(frozen=True)
class Line:
    style: str
    text: str
    y: int


@dataclass(frozen=True)
class Placed:
    box: Box
    x: float
    y: int
    height: int
    lines: list[Line]


@dataclass(frozen=True)
class Drawing:
    width: float
    height: int
    boxes: list[Placed]
    # SVG paths.
    edges: list[str]


def draw(boxes: list[Box]) -> Drawing:
    """Return the drawing of a graph: where each box stands, and an SVG path for each edge."""
    levels = _levels(boxes)
    rows = _rows(boxes, levels)
    centres = _centres(rows, boxes)
    lines = [_lines(box) for box in boxes]
    heights = [2 * _PADDING + _LINE_HEIGHT * len(own) for own in lines]
    # The top of each row, and of the one that would follow the last.
    tops = [_MARGIN]
    for row in rows:
        tallest = max((heights[slot] for slot in row if isinstance(slot, int)), default=0)
        tops.append(tops[-1] + tallest + _ROW_GAP)

    placed = []
    for place, (box, level) in enumerate(zip(boxes, levels, strict=True)):
        placed.append(Placed(box, centres[level][place] - BOX_WIDTH / 2, tops[level], heights[place], lines[place]))
    grid = _Grid(levels, centres, tops)
    edges = [edge for place in range(len(boxes)) for edge in _edges_into(place, placed, grid)]
    width = max(x + _width(slot) / 2 for row in centres for slot, x in row.items()) + _MARGIN
    return Drawing(width, tops[-1] - _ROW_GAP + _MARGIN, placed, edges)


class _Grid(NamedTuple):
    # The row of each box.
    levels: list[int]
    # For each row: the middle of each of its slots, and its top.
    centres: list[dict[Slot, float]]
    tops: list[int]


def _rows(boxes: list[Box], levels: list[int]) -> list[list[Slot]]:
    """Return the slots of each row: its boxes, and a lane for each edge that passes it."""
    rows: list[list[Slot]] = [[] for _ in range(max(levels) + 1)]
    for place, box in enumerate(boxes):
        rows[levels[place]].append(place)
        for source in box.sources:
            for level in range(levels[source] + 1, levels[place]):
                rows[level].append((source, place))
    return rows


def _edges_into(place: int, placed: list[Placed], grid: _Grid) -> list[str]:
    """Return an SVG path from each source of a box. They arrive side by side, so that they do not cross."""
    last = grid.levels[place]
    above = grid.centres[last - 1]
    arriving = sorted(placed[place].box.sources, key=lambda source: above.get((source, place)) or above[source])
    paths = []
    for order, source in enumerate(arriving):
        offset = BOX_WIDTH * ((order + 1) / (len(arriving) + 1) - 0.5)
        x = grid.centres[grid.levels[source]][source]
        path = f"M{x:g} {placed[source].y + placed[source].height}"
        for level in range(grid.levels[source] + 1, last + 1):
            row, top = grid.centres[level], grid.tops[level]
            next_x = round(row[place] + offset if level == last else row[source, place])
            # Down to the gap above the row, a curve across it, and a short straight end for the arrow.
            bend = top - _ROW_GAP * 0.6
            path += f"V{top - _ROW_GAP}C{x:g} {bend:g} {next_x} {bend:g} {next_x} {top - 7}v6"
            x = next_x
        paths.append(path)
    return paths


def _levels(boxes: list[Box]) -> list[int]:
    """Return the row of each box, counted from the top. Each box stands just above the first one that it feeds."""
    heights = [0] * len(boxes)
    for place in reversed(range(len(boxes))):
        for source in boxes[place].sources:
            heights[source] = max(heights[source], heights[place] + 1)
    return [max(heights) - height for height in heights]


def _width(slot: Slot) -> int:
    return BOX_WIDTH if isinstance(slot, int) else _LANE_WIDTH


def _centres(rows: list[list[Slot]], boxes: list[Box]) -> list[dict[Slot, float]]:
    """Return for each row the x of the middle of each of its slots.

    Each row is centred, and ordered by what its slots lead to in the row below.
    """
    widths = [sum(_width(slot) + _GAP for slot in row) - _GAP for row in rows]
    centres: list[dict[Slot, float]] = []
    # For each slot of the next row up, the places in this row that it leads to.
    pulls: dict[Slot, list[float]] = {}
    for row, width in zip(reversed(rows), reversed(widths), strict=True):
        left = _MARGIN + (max(widths) - width) / 2
        here: dict[Slot, float] = {}
        for slot in sorted(row, key=lambda slot: statistics.fmean(pulls.get(slot) or [0])):
            here[slot] = left + _width(slot) / 2
            left += _width(slot) + _GAP
        centres.insert(0, here)
        pulls = defaultdict(list)
        for slot, x in here.items():
            edges = [(source, slot) for source in boxes[slot].sources] if isinstance(slot, int) else [slot]
            for order, edge in enumerate(edges):
                pulls[edge].append(x + order)
                pulls[edge[0]].append(x + order)
    return centres


def _lines(box: Box) -> list[Line]:
    """Return the lines of text in a box, cut to its width."""
    if box.role == "input":
        texts = {"op": _end(box.title, _MOST_INPUT_CHARACTERS), "name": _start(box.name, _MOST_CHARACTERS)}
    else:
        texts = {"op": _start(box.title, _MOST_OP_CHARACTERS), "name": _end(box.name, _MOST_CHARACTERS)}
    for style, mark, text in (
        ("constants", "uses", box.constants),
        ("shape", "gives", box.shape),
        ("passing", "passing case", box.passing_shape),
    ):
        if text:
            texts[style] = _start(f"{mark} {text}", _MOST_CHARACTERS)
    shown = [(style, text) for style, text in texts.items() if text]
    return [Line(style, text, _PADDING + _LINE_HEIGHT * row + _BASELINE) for row, (style, text) in enumerate(shown)]


def _start(text: str, most: int) -> str:
    """Return a text, or its start and an ellipsis if it is too long."""
    text = printable(text)
    return text if len(text) <= most else text[: most - 1] + "\u2026"


def _end(name: str, most: int) -> str:
    """Return a name, or an ellipsis and its end if it is too long. The end of a long name says most."""
    name = printable(name)
    return name if len(name) <= most else "\u2026" + name[1 - most :]
