"""Finds the links among some files of one folder and one variant, such as all its fp16 files.

A link says which file's output feeds another file's input. The user may state it in a config, and otherwise it is
guessed from names. A loop is a first decoder, which takes the prompt, with the cached step that takes each later
token. A separation records why files that look related were not joined, for a note in the report.
"""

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


class _FirstDecoders(NamedTuple):
    """The files that could fill the caches of a cached step."""

    # For each such file, its output for each cache input.
    candidates: dict[str, dict[str, str]]
    # Files that have the right outputs, but whose names say that they belong to another export.
    of_other_exports: list[str]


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
        """Record why these files are not joined, so that the report can say so."""
        self.separations.append(Separation(tuple(self._parts[file].path for file in files), obstacle, facts))

    def _find_loop(self, file: str) -> None:
        """Add the loop that has this file as its cached step, or record why its possible first decoders make none."""
        step = self._parts[file]
        candidates, of_other_exports = self._first_decoders_for(file)
        if not candidates:
            if of_other_exports:
                self._separate([file], Obstacle.OTHER_EXPORT, of_other_exports[0])
            return
        first, caches = next(iter(candidates.items()))
        if len(candidates) > 1:
            example_input = next(iter(caches))
            self._separate([file], Obstacle.AMBIGUOUS, example_input, list(candidates))
            return
        try:
            self.loops.append(read_loop(self._parts[first], step, caches, {self._parts[first]: first, step: file}))
        except NoLoop as refusal:
            if first != file:  # a merged decoder is then checked against itself, as a single file is
                self._separate([file], refusal.obstacle, first, *refusal.facts)

    def _first_decoders_for(self, file: str) -> _FirstDecoders:
        """Return the files whose outputs could fill this file's caches, as `present.0.key` fills `past.0.key`.

        A link that the user stated for a cache settles which file it is. Otherwise the names decide.
        """
        step = self._parts[file]
        caches = cache_inputs(step.inputs)
        cache_ends = [End(file, name) for name in caches]
        is_forbidden = any(end in self._stated and self._stated[end].source is None for end in cache_ends)
        if is_forbidden:
            return _FirstDecoders({}, [])
        if step.switch:  # a merged decoder is its own first decoder, if it returns all its caches
            own = outputs_for_caches(step, step)
            return _FirstDecoders({file: own} if len(own) == len(caches) else {}, [])

        in_other_loops = {loop.first for loop in self.loops}
        found = _FirstDecoders({}, [])
        for other, first in self._parts.items():
            if other == file or other in in_other_loops or cache_inputs(first.inputs):
                continue
            by_name = outputs_for_caches(first, step)
            by_user = self._stated_caches(other, file)
            if by_user:
                return _FirstDecoders({other: by_name | by_user}, [])
            if not by_name or first.name.variant != step.name.variant or first.name.role == "encoder":
                continue
            if first.name.family == step.name.family:
                found.candidates[other] = by_name
            elif step.name.role == "decoder":
                found.of_other_exports.append(other)
        return found

    def _stated_caches(self, first_file: str, step_file: str) -> dict[str, str]:
        """Return the step's cache inputs that the user links to the first file, each with the output that fills it."""
        step = self._parts[step_file]
        caches = cache_inputs(step.inputs)
        outputs = {}
        for name in step.inputs:
            stated = self._stated.get(End(step_file, name))
            if stated is None or stated.source is None or stated.source.file != first_file:
                continue
            # What both decoders return and the step takes back is a cache, whatever its name.
            if name in caches or stated.source.port in step.outputs:
                outputs[name] = stated.source.port
        return outputs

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
        """Return the inputs of a file that another file may feed.

        A loop feeds its own caches, masks and positions, and a cached step gets what its first decoder got.
        """
        inputs = self._parts[file].inputs
        for loop in self.loops:
            if file == loop.first:
                contexts = [name for name, feeding in loop.first_inputs.items() if feeding is Feeding.CONTEXT]
                return [inputs[name] for name in (loop.tokens, *contexts)]
            if file == loop.step:
                return []
        return list(filter(is_plain_tensor, inputs.values()))

    def _link_inputs(self, file: str) -> None:
        """Link each input of a file to the source that the user stated, or else to the one that names suggest."""
        for port in self._linkable_inputs(file):
            target = End(file, port.name)
            source = self._stated[target].source if target in self._stated else self._guess_source(file, port)
            if source:
                self.links.append(Link(source, target))

    def _guess_source(self, file: str, port: Port) -> End | None:
        """Return the one output that is named for this input. If several are, record a separation instead.

        Files of the same export are asked first. Any other file counts only for a telling name, and not for one like
        `input`. An output that does not fit is a separation too, unless both files are of one export and variant.
        """
        part = self._parts[file]
        # Decoders of one export are alternatives, and one that returns its input again adds nothing.
        in_loops = {name for loop in self.loops for name in loop.files}
        others = {name: other for name, other in self._parts.items() if name != file and name not in in_loops}
        others = {name: other for name, other in others.items() if port.name not in other.inputs}
        related = {name: other for name, other in others.items() if _are_related(other, part)}

        sources = _outputs_named_for(related, port.name, by_habit=False)
        if not sources:
            sources = _outputs_named_for(related, port.name, by_habit=True)
        if not sources and not names.is_generic(port.name):
            sources = _outputs_named_for(others, port.name, by_habit=False)
        if len(sources) > 1:
            self._separate([file], Obstacle.AMBIGUOUS, port.name, [source.file for source in sources])
        if len(sources) != 1:
            return None
        (source,) = sources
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
        """Drop the guessed links into a decoder's tokens that a loop cannot use. Raises InputError for a stated one.

        A file may embed a decoder's tokens only if it takes nothing else, and embeds no other sequence.
        """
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
        """Drop guessed links until the files have an order. Raises InputError for a cycle of stated links.

        An autoencoder returns what it takes. Its encoder runs first; in any other cycle the start is unknown.
        """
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
        """Whether an input has no link yet, and the user has said nothing about it."""
        return end not in self._stated and all(link.target != end for link in self.links)

    def _share_encoder_masks(self) -> None:
        """Link a decoder's `encoder_attention_mask` to the mask that its encoder gets.

        That is right only if the encoder keeps the length of its input, as one for text does.
        """
        for link in list(self.links):
            encoder = self._parts[link.source.file]
            returned = encoder.outputs.get(link.source.port)
            for port in self._linkable_inputs(link.target.file):
                mask = encoder.inputs.get(names.encoder_input_behind(port.name) or "")
                target = End(link.target.file, port.name)
                if mask is None or returned is None or not self._is_free(target):
                    continue
                takes_text = not any(given.is_float for given in encoder.inputs.values())
                # Both are [batch, length, ...]. The slices are empty where the rank is too low or unknown.
                mask_length, result_length = (mask.shape or ())[1:], (returned.shape or ())[1:2]
                declares_same_length = mask_length != (None,) and mask_length == result_length
                if (takes_text or declares_same_length) and mask.element_type == port.element_type:
                    self.links.append(Link(End(link.source.file, mask.name), target))

    def _share_decoder_inputs(self) -> None:
        """Link the inputs of a later loop to those of the first loop of the same export.

        An export may hold a decoder with its cached step, and also the two merged. Both loops then get the same inputs.
        """
        for place, loop in enumerate(self.loops):
            part = self._parts[loop.first]
            earlier = [other for other in self.loops[:place] if _are_of_one_export(self._parts[other.first], part)]
            if not earlier:
                continue
            leader = earlier[0]
            for name, feeding in loop.first_inputs.items():
                is_alike = feeding is leader.first_inputs.get(name) and feeding is not Feeding.POSITIONS
                if not is_alike or not self._is_free(End(loop.first, name)):
                    continue
                if self._parts[leader.first].inputs[name].element_type == part.inputs[name].element_type:
                    self.links.append(Link(End(leader.first, name), End(loop.first, name)))


def _are_of_one_export(first: Part, second: Part) -> bool:
    return first.name.family == second.name.family and first.name.variant == second.name.variant


def _are_related(source: Part, target: Part) -> bool:
    """Whether the names say that two files are different parts of one export, such as its encoder and decoder."""
    return links.are_parts_of_one_export(source.name, target.name) and source.name.role != target.name.role


def _outputs_named_for(parts: Mapping[str, Part], wanted: str, by_habit: bool) -> list[End]:
    """Return the outputs that have an input's name, or with `by_habit` the name that exporters give its source.

    For example, `last_hidden_state` is by habit the source of `encoder_hidden_states`.
    """
    found = []
    for file, part in parts.items():
        for name, port in part.outputs.items():
            is_named = names.is_taken_as(name, wanted) if by_habit else name == wanted
            if is_named and is_plain_tensor(port) and not names.suggests_whole_cache(name):
                found.append(End(file, name))
    return found


def _cycle(found: Sequence[Link]) -> list[str]:
    """Return the files of one cycle of links, or none. With a cycle there is no order in which to run the files."""
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for link in found:
        order.add(link.target.file, link.source.file)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        _, files = error.args
        return list(files[:-1])  # the last repeats the first
    return []
