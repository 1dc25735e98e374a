"""Finds the links among some files of one folder and one variant."""

import graphlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.semantics import links, names
from shapefuzz.core.pipelines import End, Feeding, Link, Loop, Misfit, Obstacle, Separation
from shapefuzz.pipelines.fitting import link_misfit
from shapefuzz.pipelines.loops import NoLoop, outputs_for_caches, read_loop
from shapefuzz.pipelines.parts import Part, cache_inputs, is_plain_tensor

_MADE_BY_A_LOOP = (Feeding.MASK, Feeding.POSITIONS)


class Stated(NamedTuple):
    """What the user says feeds an input. No source means that nothing does."""

    place: str
    source: End | None


class Linker:
    """Works out `loops`, `links` and `separations` for these files. Raises InputError if stated links form a cycle."""

    def __init__(self, parts: Mapping[str, Part], stated: Mapping[End, Stated]) -> None:
        self._parts = parts
        self._stated = stated
        self.loops: list[Loop] = []
        self.links: list[Link] = []
        self.separations: list[Separation] = []
        for file in parts:
            self._find_loop(file)
        for loop in self.loops:
            self._refuse_links_into(loop)
        for file in parts:
            self._link_inputs(file)
        self._unlink_unclear_tokens()
        self._break_cycles()
        self._share_encoder_masks()
        self._share_decoder_inputs()

    def _separate(self, files: Sequence[str], obstacle: Obstacle, *facts: object) -> None:
        self.separations.append(Separation(tuple(self._parts[file].path for file in files), obstacle, facts))

    def _find_loop(self, file: str) -> None:
        """Make a loop with this file as its cached step, if it is one."""
        step = self._parts[file]
        offers = self._cache_offers(file)
        if len(offers) > 1:
            self._separate([file], Obstacle.AMBIGUOUS, next(iter(offers[next(iter(offers))])), list(offers))
        if len(offers) != 1:
            return
        ((first, caches),) = offers.items()
        try:
            self.loops.append(read_loop(self._parts[first], step, caches, {self._parts[first]: first, step: file}))
        except NoLoop as refusal:
            if first != file:  # a merged decoder is then checked against itself, as a single file is
                self._separate([file], refusal.obstacle, first, *refusal.facts)

    def _cache_offers(self, file: str) -> dict[str, dict[str, str]]:
        """For each file that could be the first decoder of this one, its output for each cache input."""
        step = self._parts[file]
        stated = {name: self._stated[End(file, name)].source for name in step.inputs if End(file, name) in self._stated}
        caches = cache_inputs(step.inputs)
        if any(name in stated and stated[name] is None for name in caches):
            return {}
        if step.switch:
            own = outputs_for_caches(step, step)
            return {file: own} if len(own) == len(caches) else {}

        taken = {loop.first for loop in self.loops}
        offers, strangers = {}, []
        for other, first in self._parts.items():
            if other == file or other in taken or cache_inputs(first.inputs):
                continue
            # What both decoders return and the step takes back is a cache, whatever its name.
            said = {name: source.port for name, source in stated.items() if source and source.file == other}
            said = {name: output for name, output in said.items() if name in caches or output in step.outputs}
            offered = outputs_for_caches(first, step) | said
            if said:
                return {other: offered}
            if not offered or first.name.variant != step.name.variant or first.name.role == "encoder":
                continue
            if first.name.family == step.name.family:
                offers[other] = offered
            elif step.name.role == "decoder":
                strangers.append(other)
        if strangers and not offers:
            self._separate([file], Obstacle.OTHER_EXPORT, strangers[0])
        return offers

    def _refuse_links_into(self, loop: Loop) -> None:
        """Raise InputError for a stated link that would take the place of what a generation loop does."""
        made = [End(loop.first, name) for name, feeding in loop.first_inputs.items() if feeding in _MADE_BY_A_LOOP]
        made += [End(loop.step, name) for name, feeding in loop.step_inputs.items() if feeding in _MADE_BY_A_LOOP]
        for target, (place, source) in self._stated.items():
            if source and target in made:
                raise InputError(f"{place}: the generation loop makes {target.port!r} for each step. Remove the link.")
            if source and source.file == loop.step != loop.first:
                raise InputError(f"{place}: {loop.step} is called for each token. Link {loop.first} instead.")

    def _linkable_inputs(self, file: str) -> list[Port]:
        """A loop feeds its own caches, masks and positions, and a cached step gets what its first decoder got."""
        inputs = self._parts[file].inputs
        for loop in self.loops:
            if file == loop.first:
                contexts = [name for name, feeding in loop.first_inputs.items() if feeding is Feeding.CONTEXT]
                return [inputs[name] for name in (loop.tokens, *contexts)]
            if file == loop.step:
                return []
        return list(filter(is_plain_tensor, inputs.values()))

    def _link_inputs(self, file: str) -> None:
        for port in self._linkable_inputs(file):
            target = End(file, port.name)
            source = self._stated[target].source if target in self._stated else self._source_by_name(file, port)
            if source:
                self.links.append(Link(source, target))

    def _source_by_name(self, file: str, port: Port) -> End | None:
        part = self._parts[file]
        # Decoders of one export are alternatives, and one that returns its input again adds nothing.
        in_loops = {name for loop in self.loops for name in loop.files}
        others = {name: other for name, other in self._parts.items() if name != file and name not in in_loops}
        others = {name: other for name, other in others.items() if port.name not in other.inputs}
        related = {name: other for name, other in others.items() if _are_related(other, part)}

        offers = _offers(related, port.name, by_habit=False) or _offers(related, port.name, by_habit=True)
        if not offers and not links.is_generic(port.name):
            offers = _offers(others, port.name, by_habit=False)
        if len(offers) > 1:
            self._separate([file], Obstacle.AMBIGUOUS, port.name, [offer.file for offer in offers])
        if len(offers) != 1:
            return None
        (source,) = offers
        giver = self._parts[source.file]
        returned = giver.outputs[source.port]
        aspect = link_misfit(part, returned, port)
        # Between parts of one export a misfit is a fault. Between other files it shows that they are unrelated.
        if aspect and not (source.file in related and giver.name.variant == part.name.variant):
            misfit = Misfit(Link(source, End(file, port.name)), returned, port, aspect)
            self._separate([source.file, file], Obstacle.DOES_NOT_FIT, misfit)
            return None
        return source

    def _unlink_unclear_tokens(self) -> None:
        """A file may embed a decoder's tokens only if it takes nothing else, and embeds no other sequence."""
        token_ends = {End(loop.first, loop.tokens) for loop in self.loops}
        for link in [link for link in self.links if link.target in token_ends]:
            inputs = list(self._parts[link.source.file].inputs.values())
            only_embeds = len(inputs) == 1 and len(inputs[0].shape or ()) == 2 and not inputs[0].is_float
            has_other_use = any(other.source == link.source and other.target not in token_ends for other in self.links)
            if only_embeds and not has_other_use:
                continue
            if link.target in self._stated:
                raise InputError(
                    f"{self._stated[link.target].place}: {link.target.port!r} takes the tokens of a generation loop, "
                    "so only a file that embeds them, and does nothing else, can feed it. Remove the link."
                )
            self.links.remove(link)

    def _break_cycles(self) -> None:
        """An autoencoder returns what it takes. Its encoder runs first; in any other cycle the start is unknown."""
        while cycle := _cycle(self.links):
            inside = [link for link in self.links if link.source.file in cycle and link.target.file in cycle]
            guessed = [link for link in inside if link.target not in self._stated]
            if not guessed:
                place = self._stated[inside[0].target].place
                raise InputError(f"{place}: the links form a cycle through {', '.join(cycle)}. Remove one of them.")
            backward = [link for link in guessed if self._parts[link.target.file].name.role == "encoder"]
            if not backward and guessed == inside:
                self._separate(cycle, Obstacle.CYCLE)
            self.links = [link for link in self.links if link not in (backward or guessed)]

    def _is_free(self, end: End) -> bool:
        return end not in self._stated and all(link.target != end for link in self.links)

    def _share_encoder_masks(self) -> None:
        """A decoder gets the encoder's own mask again, unless the encoder changes the length of its input."""
        for link in list(self.links):
            encoder = self._parts[link.source.file]
            returned = encoder.outputs.get(link.source.port)
            for port in self._linkable_inputs(link.target.file):
                mask = encoder.inputs.get(links.encoder_input_behind(port.name) or "")
                target = End(link.target.file, port.name)
                if mask is None or returned is None or not self._is_free(target):
                    continue
                takes_text = not any(given.is_float for given in encoder.inputs.values())
                length = (mask.shape or ())[1:]
                keeps_length = takes_text or (length != (None,) and length == (returned.shape or ())[1:2])
                if keeps_length and mask.element_type == port.element_type:
                    self.links.append(Link(End(link.source.file, mask.name), target))

    def _share_decoder_inputs(self) -> None:
        """An export may hold a decoder with its twin, and the two merged. Both loops then get the same inputs."""
        for place, loop in enumerate(self.loops):
            part = self._parts[loop.first]
            earlier = [other for other in self.loops[:place] if self._parts[other.first].name[1:] == part.name[1:]]
            if not earlier:
                continue
            model = earlier[0]
            for name, feeding in loop.first_inputs.items():
                is_alike = feeding is model.first_inputs.get(name) and feeding is not Feeding.POSITIONS
                if not is_alike or not self._is_free(End(loop.first, name)):
                    continue
                if self._parts[model.first].inputs[name].element_type == part.inputs[name].element_type:
                    self.links.append(Link(End(model.first, name), End(loop.first, name)))


def _are_related(source: Part, target: Part) -> bool:
    return links.are_parts_of_one_export(source.name, target.name) and source.name.role != target.name.role


def _offers(parts: Mapping[str, Part], wanted: str, by_habit: bool) -> list[End]:
    """The outputs that have an input's name, or the name that exporters give its source."""
    offers = []
    for file, part in parts.items():
        for name, port in part.outputs.items():
            is_named = links.is_taken_as(name, wanted) if by_habit else name == wanted
            if is_named and is_plain_tensor(port) and not names.suggests_whole_cache(name):
                offers.append(End(file, name))
    return offers


def _cycle(found: Sequence[Link]) -> list[str]:
    """The files of one cycle, or none."""
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for link in found:
        order.add(link.target.file, link.source.file)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return list(error.args[1][:-1])
    return []
