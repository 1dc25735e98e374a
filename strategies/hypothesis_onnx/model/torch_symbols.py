"""Works out which dim each of PyTorch's symbols, such as `s27`, stands for.

The exporter records ranges under its own symbols, and then renames the dims without recording how. Two clues remain:

- The symbols are listed in the order in which the inputs' axes first use them. A symbol has one name, but a name may
  have several symbols: axes that were given the same string keep a symbol each.
- Since torch 2.8, a symbol's number is a hash of the Python expression for its axis, such as `L['ids'].size()[1]`.

A key is what a range is recorded under: a symbol, or a formula such as `4*s39`, whose root is `s39`. A slot is a place
among the inputs that may have had a symbol.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from hypothesis_onnx.model.signature import Declared, fed_inputs, port_of

SYMBOL = re.compile(r"\bs(\d{1,9})\b", re.ASCII)

_ORIGINAL_NAME = "pkg.torch.onnx.original_node_name"
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
# Since torch 2.8 each input has a line of its own. Earlier releases wrote the repr of a list.
_USER_INPUT = re.compile(r"^(\w+): USER_INPUT$|USER_INPUT: \d>, arg=\w+\(name='(\w+)'", re.MULTILINE)
_FIRST_RELEASE_WITH_HASHES = (2, 8)
_HASH_VALUES = 100
# A name of more words than this is not taken apart to guess how it was nested.
_MOST_WORDS = 12


class Match(NamedTuple):
    """The keys of one dim. Where the clues allow several readings, `possible` has more keys than `certain`."""

    certain: frozenset[str]
    possible: frozenset[str]


class StaleError(Exception):
    """The inputs are not the ones that were exported."""


@dataclass(frozen=True)
class _Slot:
    """A place that may have had a symbol: an axis of an input, or an input that is a single integer."""

    # The dim's name, the axis's fixed size, or None for an integer.
    dim: Declared
    # The numbers that its symbol would get, one for each way in which the input may have been passed.
    hashes: frozenset[int]


def match_keys(model: onnx.ModelProto, keys: Sequence[str]) -> dict[str, Match] | None:
    """Return the keys of each named dim of the inputs, or None if the clues do not tell.

    Raises StaleError if the inputs were edited after the export.
    """
    slots = _slots(model.graph)
    names = list(dict.fromkeys(slot.dim for slot in slots if isinstance(slot.dim, str)))
    if names and all(name in keys for name in names):  # the dims are called by their keys
        return {name: Match(frozenset([name]), frozenset([name])) for name in names}
    if len(keys) < len(names):
        raise StaleError

    clues = _Clues(slots, keys, has_hashes=_has_hashes(model, slots, keys))
    if clues.has_hashes:
        for used in _without_spare_roots(keys):
            matches = _match_in_order(slots, used, clues.confirms)
            if matches is not None:
                return matches
    if not _has_exported_inputs(model.graph) or any(map(clues.points_to_fixed_axis, keys)):
        raise StaleError
    # The order alone is enough where there is one key for each name.
    for used in _without_spare_roots(keys):
        if len(used) == len(names) and all(map(clues.allows, used, names)):
            return {name: Match(frozenset([key]), frozenset([key])) for name, key in zip(names, used, strict=True)}
    return None


class _Clues:
    """Says whether a key can belong to a dim, going by the key's own text."""

    def __init__(self, slots: list[_Slot], keys: Sequence[str], has_hashes: bool) -> None:
        self.has_hashes = has_hashes
        self._keys = set(keys)
        self._hashes: dict[Declared, set[int]] = {}
        for slot in slots:
            self._hashes.setdefault(slot.dim, set()).update(slot.hashes)
        # How many symbols may have claimed each number.
        self._claims = Counter(number for slot in slots if not isinstance(slot.dim, int) for number in slot.hashes)
        self._claims.update({int(number) for key in keys for number in SYMBOL.findall(key)})
        self._owners = {key: self._owners_of(key) for key in keys}

    def _owners_of(self, key: str) -> set[Declared]:
        """Return the dims whose hashes can have given this symbol. Torch counts on from a number that is taken."""
        symbol = SYMBOL.fullmatch(key)
        if symbol is None or not self.has_hashes:
            return set()
        number = int(symbol[1])
        starts = {number}
        below = number - 1
        while self._claims[below]:
            # One claim to a number may be the very axis that had to move on from it.
            if self._claims[below] > 1:
                starts.add(below)
            below -= 1
        return {dim for dim, hashes in self._hashes.items() if hashes & starts}

    def confirms(self, key: str, dim: Declared) -> bool:
        """Return whether the key's text speaks for this dim, by its name or its hash. A formula suits any axis."""
        if key in self._hashes or dim in self._keys:
            return key == dim  # a dim that the user left unnamed is called by its key
        if not SYMBOL.fullmatch(key):
            return dim is not None
        return dim in self._owners[key]

    def allows(self, key: str, name: str) -> bool:
        """Return whether nothing speaks against the pair. A hash fits no dim if the input's source was not guessed."""
        if key in self._hashes or name in self._keys:
            return key == name
        return name in self._owners[key] or not self._owners[key]

    def points_to_fixed_axis(self, key: str) -> bool:
        """Return whether the symbol can only be that of an axis which has a fixed size now."""
        owners = self._owners[key]
        return bool(owners) and key not in self._hashes and all(isinstance(dim, int) for dim in owners)


def _match_in_order(
    slots: list[_Slot], keys: Sequence[str], fits: Callable[[str, Declared], bool]
) -> dict[str, Match] | None:
    """Return the keys of each named dim, given that the slots took the keys in order. None if they cannot have.

    The first axis with a name must take the next key. A later one may take one too, or share the earlier symbol. So
    for the axes batch, time, batch, two keys go to batch and time, and a third would go to batch again. A key goes only
    to a dim that it `fits`. All ways to hand the keys out are considered, and a key is certain only where they agree.
    """
    dims = [slot.dim for slot in slots if not isinstance(slot.dim, int)]
    first_places = {dim: place for place, dim in reversed(list(enumerate(dims))) if dim is not None}

    def taken_after(place: int, taken: int) -> list[int]:
        """Return how many keys may have been taken after this slot, if `taken` were before it."""
        dim = dims[place]
        options = []
        if taken < len(keys) and fits(keys[taken], dim):
            options.append(taken + 1)
        may_go_without = dim is None or first_places[dim] != place
        if may_go_without:
            options.append(taken)
        return options

    # Walk forward, and note how many keys may have been taken before each slot, and after the last.
    taken_before = [{0}]
    for place in range(len(dims)):
        taken_before.append({after for taken in taken_before[place] for after in taken_after(place, taken)})
    if len(keys) not in taken_before[-1]:
        return None

    # Walk back along the ways that hand out every key, and note where each key may have gone.
    takers: dict[str, set[Declared]] = {key: set() for key in keys}
    viable_after = {len(keys)}
    for place in reversed(range(len(dims))):
        viable_before = set()
        for taken in taken_before[place]:
            for after in viable_after.intersection(taken_after(place, taken)):
                viable_before.add(taken)
                if after > taken:
                    takers[keys[taken]].add(dims[place])
        viable_after = viable_before

    matches = {}
    for name in first_places:
        certain = frozenset(key for key in keys if takers[key] == {name})
        possible = frozenset(key for key in keys if name in takers[key])
        matches[name] = Match(certain, possible)
    return matches


def _without_spare_roots(keys: Sequence[str]) -> list[Sequence[str]]:
    """Return the lists of keys that the axes may have used, with the shortest first.

    The root of `4*s39` is listed at the end if no axis has `s39` itself. But so it is if the last axis does.
    """
    formulas = [key for key in keys if not SYMBOL.fullmatch(key)]
    roots = {symbol[0] for formula in formulas for symbol in SYMBOL.finditer(formula)}
    shortest = len(keys)
    while shortest and keys[shortest - 1] in roots:
        shortest -= 1
    return [keys[:length] for length in range(shortest, len(keys) + 1)]


def _has_hashes(model: onnx.ModelProto, slots: list[_Slot], keys: Sequence[str]) -> bool:
    """Return whether the symbols are numbered by hashes, and not counted from 0."""
    release = re.match(r"(\d{1,4})\.(\d{1,4})", str(model.producer_version))
    if model.producer_name == "pytorch" and release:
        return (int(release[1]), int(release[2])) >= _FIRST_RELEASE_WITH_HASHES
    # Another tool has put its own name on the file. Counting gives no more numbers than there are axes.
    return any(int(number) >= len(slots) for key in keys for number in SYMBOL.findall(key))


def _has_exported_inputs(graph: onnx.GraphProto) -> bool:
    """Return whether the inputs are the exported ones in their order, as far as the file records those.

    Only then can the symbols be matched to the dims by their order.
    """
    signature = _metadata(graph, _SIGNATURE)
    exported = [new or old for new, old in _USER_INPUT.findall(signature)]
    if not exported:
        return True
    # The record also has arguments that became constants, such as None.
    present = [_original_name(value) for value in fed_inputs(graph)]
    return present == [name for name in exported if name in present]


def _slots(graph: onnx.GraphProto) -> list[_Slot]:
    """Return the slots of all inputs in order. Fixed axes are among them, since an edit may have fixed one."""
    slots = []
    for value in fed_inputs(graph):
        port = port_of(value)
        sources = _sources(_original_name(value))
        if port.shape == () and port.element_type == onnx.TensorProto.INT64:
            slots.append(_Slot(None, frozenset(map(_hash, sources))))
        for position, dim in enumerate(port.shape or ()):
            if dim is not None:
                hashes = frozenset(_hash(f"{source}.size()[{position}]") for source in sources)
                slots.append(_Slot(dim, hashes))
    return slots


def _sources(name: str) -> list[str]:
    """Return the expressions that an input's name may have been flattened from.

    `past_0` may be an argument of that name, or `past[0]`. And `feed_ids` may be `feed['ids']` or `feed.ids`.
    """
    words = name.split("_")
    sources = [f"L['{name}']"]
    if len(words) > _MOST_WORDS:
        return sources
    indices = ""
    while True:
        for cut in range(1, len(words)):
            argument, member = "_".join(words[:cut]), "_".join(words[cut:])
            if not member.isdigit():
                sources += [f"L['{argument}']['{member}']{indices}", f"L['{argument}'].{member}{indices}"]
        if len(words) == 1 or not words[-1].isdigit():
            return sources
        indices = f"[{words.pop()}]{indices}"
        sources.append(f"L['{'_'.join(words)}']{indices}")


def _hash(source: str) -> int:
    """Return the number that torch gives the symbol of this expression, if no other symbol has taken it."""
    return int(hashlib.sha256(source.encode()).hexdigest(), 16) % _HASH_VALUES


def _original_name(value: onnx.ValueInfoProto) -> str:
    return _metadata(value, _ORIGINAL_NAME) or str(value.name)


def _metadata(holder: onnx.GraphProto | onnx.ValueInfoProto, key: str) -> str:
    return next((str(entry.value) for entry in holder.metadata_props if entry.key == key), "")
