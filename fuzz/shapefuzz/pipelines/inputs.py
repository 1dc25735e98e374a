"""Names the inputs and the dims that the caller of a pipeline chooses.

Each keeps the name that its file gives it, unless an earlier file uses that name for something else.
"""

import dataclasses
import re
from collections.abc import Callable, Container, Mapping, Sequence

from hypothesis_onnx.model.signature import Axis, Declared, Port
from hypothesis_onnx.semantics import names
from shapefuzz.core.pipelines import End, Feeding, LengthDims, Link, Loop
from shapefuzz.pipelines.loops import growing_axis
from shapefuzz.pipelines.parts import Part

# For a decoder that gives the number of its tokens no name.
_TOKEN_COUNT = "decoder_length"


class CallerInputs:
    """Works out `ports`, `dims` and `lengths`, which become the `inputs`, `dims` and `lengths` of a `Pipeline`.

    `parts` are by file, in the order in which they run.
    """

    def __init__(self, parts: Mapping[str, Part], links: Sequence[Link], loops: Sequence[Loop]) -> None:
        self._parts = parts
        self._sources = {link.target: link.source for link in links}
        self.ports: dict[End, Port] = {}
        # By file, the pipeline's name for a dim's own name and for its INPUT:AXIS.
        self.dims: dict[str, dict[str, str]] = {file: {} for file in parts}
        self.lengths: dict[str, LengthDims] = {}
        loop_of = {file: loop for loop in loops for file in loop.files}
        for file in parts:
            loop = loop_of.get(file)
            if loop is None:
                self._add_file(file, list(parts[file].inputs))
            elif file == loop.first:
                self._add_loop(loop)

    def _add_file(self, file: str, inputs: list[str]) -> None:
        """Make an input of the pipeline for each of these inputs of a file that has no link, and name the file's dims.

        An input that is linked to another file's input shares the caller's input with it.
        """
        ports = [self._parts[file].inputs[name] for name in inputs]
        shared = [port for port in ports if self._sources.get(End(file, port.name)) in self.ports]
        for port in shared:
            self._connect(file, port, self.ports[self._sources[End(file, port.name)]])
        own = [port for port in ports if End(file, port.name) not in self._sources]
        self._name_dims(file, own)
        for port in own:
            name = self._fresh(port.name, file, {other.name for other in self.ports.values()})
            shape = port.shape and tuple(self._dim(file, size) for size in port.shape)
            self._connect(file, port, dataclasses.replace(port, name=name, shape=shape))
        for port in ports:
            self._follow_link(file, port)

    def _add_loop(self, loop: Loop) -> None:
        """Make the pipeline's inputs for a generation loop, and note what its number of tokens is called.

        The caller gives only what the first decoder takes, and no positions, since the loop counts those.
        """
        first, step = self._parts[loop.first], self._parts[loop.step]
        chosen = [name for name, feeding in loop.first_inputs.items() if feeding is not Feeding.POSITIONS]
        self._add_file(loop.first, [name for name in chosen if name != loop.mask])
        tokens = self._name_token_count(loop)
        batch, total = (tokens.shape or ())[:2]
        if loop.mask:
            self._add_mask(End(loop.first, loop.mask), (batch, total))
        if loop.step != loop.first:
            self._share_with_step(loop, total)
        # The first decoder takes all tokens at once, and the step only the new ones.
        _, first_length, *_ = first.inputs[loop.tokens].shape or ()
        _, step_length, *_ = step.inputs[loop.step_tokens].shape or ()
        if isinstance(first_length, str):
            self.dims[loop.first][first_length] = str(total)
        new_dim = step_length if isinstance(step_length, str) else None
        self.lengths[loop.step] = LengthDims(str(total), _past_dim(step, loop), new_dim)

    def _share_with_step(self, loop: Loop, total: Declared) -> None:
        """Give a cached step its first decoder's dims, but for the `total` of tokens, and its unchanging inputs."""
        step = self._parts[loop.step]
        self.dims[loop.step] |= {dim: name for dim, name in self.dims[loop.first].items() if name != total}
        for name, feeding in loop.step_inputs.items():
            if feeding is Feeding.CONTEXT and End(loop.first, name) in self.ports:
                self._connect(loop.step, step.inputs[name], self.ports[End(loop.first, name)])

    def _name_token_count(self, loop: Loop) -> Port:
        """Return the caller's input of tokens, after giving its length a name that no other sequence has.

        An encoder and its decoder may both call their length `sequence`, though the caller chooses each freely.
        """
        end = tokens_end(loop, self._sources, lambda file: list(self._parts[file].inputs))
        length = (self.ports[end].shape or ())[1]
        if any(length == lengths.total for lengths in self.lengths.values()):  # an earlier loop takes the same tokens
            return self.ports[end]
        ends = [End(loop.first, name) for name, feeding in loop.first_inputs.items() if feeding is Feeding.TOKENS]
        # The caller's inputs that have one entry for each token.
        per_token = {self.ports[each] for each in (end, *ends) if each in self.ports}
        is_shared = any(length in (port.shape or ()) for port in self.ports.values() if port not in per_token)
        if length is None or is_shared:
            name = self._fresh(str(length or _TOKEN_COUNT), loop.first, self._dims_in_use())
            for each, port in list(self.ports.items()):
                if port in per_token:
                    batch, _, *rest = port.shape or ()
                    named = dataclasses.replace(port, shape=(batch, name, *rest))
                    self._connect(each.file, self._parts[each.file].inputs[each.port], named)
        return self.ports[end]

    def _add_mask(self, end: End, shape: tuple[Declared, ...]) -> None:
        """Make or share the caller's input for a first decoder's mask. `shape` is that of the tokens.

        Whatever its dim is called, the first call has no past, so the mask is as long as the tokens.
        """
        mask = self._parts[end.file].inputs[end.port]
        source = self._sources.get(end)
        if source is None:
            name = self._fresh(mask.name, end.file, {other.name for other in self.ports.values()})
            self.ports[end] = dataclasses.replace(mask, name=name, shape=shape)
        elif source in self.ports:
            self.ports[end] = self.ports[source]

    def _connect(self, file: str, own: Port, callers: Port) -> None:
        """Record that a file's input gets this input of the caller, and the pipeline's name for each of its dims."""
        self.ports[End(file, own.name)] = callers
        for position, (size, called) in enumerate(zip(own.shape or (), callers.shape or (), strict=False)):
            if isinstance(size, int) or isinstance(called, int):
                continue
            label = called or str(Axis(callers.name, position))
            self.dims[file][str(Axis(own.name, position))] = label
            if size:
                self.dims[file].setdefault(size, label)

    def _follow_link(self, file: str, port: Port) -> None:
        """Give the dims of a linked input the pipeline's names for the same axes of the output that feeds it."""
        source = self._sources.get(End(file, port.name))
        returned = self._parts[source.file].outputs.get(source.port) if source else None
        if source is None or returned is None or len(returned.shape or ()) != len(port.shape or ()):
            return
        for size, given in zip(port.shape or (), returned.shape or (), strict=True):
            if isinstance(size, str) and given in self.dims[source.file]:
                self.dims[file].setdefault(size, self.dims[source.file][str(given)])

    def _dims_in_use(self) -> set[Declared]:
        return {size for port in self.ports.values() for size in port.shape or ()}

    def _name_dims(self, file: str, ports: list[Port]) -> None:
        """Choose the pipeline's name for each dim of these inputs that has none yet.

        Only the batch is taken to be one dim in all files. Where others must be equal, the graph shows it.
        """
        taken = self._dims_in_use()
        for port in ports:
            for _, dim in port.dynamic_axes():
                if dim and dim.isidentifier() and dim not in self.dims[file]:
                    self.dims[file][dim] = dim if names.suggests_batch(dim) else self._fresh(dim, file, taken)

    def _dim(self, file: str, size: Declared) -> Declared:
        """Return a file's dim under the pipeline's name. In a formula such as `past + new`, each part is renamed."""
        if not isinstance(size, str):
            return size
        dims = self.dims[file]
        return dims.get(size) or re.sub(r"\w+", lambda word: dims.get(word[0], word[0]), size)

    def _fresh(self, name: str, file: str, taken: Container[Declared]) -> str:
        """Return the name, or if it is taken, the name behind the file's role or stem, as in `decoder_length`."""
        part = self._parts[file]
        stem = re.sub(r"\W+", "_", file.rpartition(".")[0])
        for prefix in ("", part.name.role, stem):
            candidate = f"{prefix}_{name}" if prefix else name
            if candidate not in taken:
                return candidate
        return self._fresh(f"{stem}_{name}", file, taken)


def tokens_end(loop: Loop, sources: Mapping[End, End], inputs_of: Callable[[str], Sequence[str]]) -> End:
    """The input that gets the caller's tokens: the decoder's own, or the only one of the file that embeds them."""
    end = End(loop.first, loop.tokens)
    while end in sources:
        source = sources[end]
        inputs = inputs_of(source.file)
        end = source if source.port in inputs else End(source.file, inputs[0])
    return end


def _past_dim(step: Part, loop: Loop) -> str | None:
    """The name of the length of the caches that grow."""
    for name in loop.caches:
        cache = step.inputs[name]
        axis = growing_axis(cache)
        size = (cache.shape or ())[axis] if axis else None
        if isinstance(size, str) and names.suggests_past(size):
            return size
    return None
