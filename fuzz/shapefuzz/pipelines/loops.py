"""Works out how a first decoder and its cached twin are called in a generation loop."""

from collections.abc import Mapping

from hypothesis_onnx.model.signature import Declared, Port
from hypothesis_onnx.semantics import names
from shapefuzz.core.pipelines import Feeding, Loop, Obstacle
from shapefuzz.pipelines.parts import Part, cache_inputs, is_plain_tensor


class NoLoop(Exception):
    """Two files share a cache, but it is not known how to call them."""

    def __init__(self, obstacle: Obstacle, *facts: object) -> None:
        self.obstacle = obstacle
        self.facts = facts


def outputs_for_caches(source: Part, step: Part) -> dict[str, str]:
    """For each cache input of the step, the output of the source that is named for it."""
    by_stem = {names.state_stem(name): name for name in source.outputs}
    stems = {name: names.state_stem(name) for name in cache_inputs(step.inputs)}
    return {name: by_stem[stem] for name, stem in stems.items() if stem in by_stem}


def read_loop(first: Part, step: Part, caches: Mapping[str, str], files: Mapping[Part, str]) -> Loop:
    """Work out how each input of a first decoder and of its cached step is fed, and which results must agree.

    `caches` has the first decoder's output for each cache of the step, and `files` has the pipeline's name for each
    part. Raises NoLoop if the two cannot be called with confidence.
    """
    # A merged decoder is both files. Neither its switch nor its caches are for the caller to feed.
    switch = first.switch if first is step else None
    left_out = {*caches, switch.input} if switch else set(caches)
    first_ports = [port for port in first.inputs.values() if not (switch and port.name in left_out)]
    step_ports = [port for port in step.inputs.values() if port.name not in left_out]

    tokens, step_tokens = _tokens(first_ports), _tokens(step_ports)
    if tokens is None or step_tokens is None or isinstance(_length(tokens), int):
        raise NoLoop(Obstacle.NO_TOKENS)
    if not any(growing_axis(step.inputs[name]) for name in caches):
        raise NoLoop(Obstacle.FIXED_CACHE)
    first_inputs = {port.name: _feeding(port, tokens, first_ports) for port in first_ports}
    step_inputs = {port.name: _step_feeding(port, step_tokens, first_inputs) for port in step_ports}

    returned = outputs_for_caches(step, step)
    # A cache that the step does not return, such as that of cross-attention, is never updated.
    updates = {name: returned.get(name, output) for name, output in caches.items()}
    updates = {name: output for name, output in updates.items() if output in step.outputs}
    shared = [name for name in first.outputs if name in step.outputs and name not in caches.values()]
    results = tuple(name for name in shared if first.outputs[name].is_float and is_plain_tensor(first.outputs[name]))
    if not results:
        raise NoLoop(Obstacle.NO_COMMON_OUTPUT)
    return Loop(
        first=files[first],
        step=files[step],
        switch=switch,
        tokens=tokens.name,
        step_tokens=step_tokens.name,
        first_inputs=first_inputs,
        step_inputs=step_inputs,
        caches=dict(caches),
        updates=updates,
        results=results,
    )


def growing_axis(cache: Port) -> int | None:
    """Return the axis along which a cache grows with the tokens, such as 2 in [batch, 8, past, 64].

    It is the last dynamic axis after the batch. One that is named like a past is preferred, and then one that is not
    the final axis, which is mostly the head size.
    """
    shape = cache.shape or ()
    dynamic = [axis for axis, size in enumerate(shape) if axis > 0 and not isinstance(size, int)]
    named = [axis for axis in dynamic if names.suggests_past(str(shape[axis]))]
    inner = [axis for axis in dynamic if axis < len(shape) - 1]
    candidates = named or inner or dynamic
    return candidates[-1] if candidates else None


def _length(port: Port) -> Declared:
    return (port.shape or ())[1]


def _tokens(ports: list[Port]) -> Port | None:
    """The input that takes a decoder's own tokens, as ids or as embeddings."""
    for port in ports:
        rank = len(port.shape or ())
        is_ids = "int" in port.type_name and rank == 2
        is_embeddings = port.is_float and rank == 3 and names.suggests_embeddings(port.name)
        has_other_use = names.suggests_mask(port.name) or names.suggests_positions(port.name)
        if (is_ids or is_embeddings) and not has_other_use and not names.suggests_other_sequence(port.name):
            return port
    return None


def _feeding(port: Port, tokens: Port, ports: list[Port]) -> Feeding:
    """How an input of the first decoder is fed. Raises NoLoop."""
    if port is tokens:
        return Feeding.TOKENS
    if names.suggests_other_sequence(port.name):
        return Feeding.CONTEXT
    if _counts_positions(port):
        return Feeding.POSITIONS
    if names.suggests_mask(port.name):
        return _mask_feeding(port, tokens, ports)
    shape = port.shape or ()
    if _length(tokens) is None or _length(tokens) not in shape:
        # It has no entry for each token. It is then the same in every call, unless its name says that it moves on.
        if names.suggests_step_counter(port.name) or names.suggests_cache_input(port.name):
            raise NoLoop(Obstacle.UNCLEAR_INPUT, port.name)
        return Feeding.CONTEXT
    # Floats of the tokens' length may as well be an encoder's result whose dim was given the same name.
    if port.is_float or shape.index(_length(tokens)) != 1:
        raise NoLoop(Obstacle.UNCLEAR_INPUT, port.name)
    return Feeding.TOKENS


def _counts_positions(port: Port) -> bool:
    return names.suggests_position_ids(port.name) and "int" in port.type_name and len(port.shape or ()) in (1, 2)


def _mask_feeding(mask: Port, tokens: Port, ports: list[Port]) -> Feeding:
    """Return whether a mask covers the decoder's own tokens (MASK) or the encoder's result (CONTEXT).

    Beside an encoder's result, a mask may be for either sequence, and only the names can tell. Raises NoLoop.
    """
    if len(mask.shape or ()) != 2 or names.suggests_hiding_with_one(mask.name):
        raise NoLoop(Obstacle.UNCLEAR_INPUT, mask.name)
    contexts = [port for port in ports if port is not tokens and port.is_float and len(port.shape or ()) == 3]
    has_other_mask = any(names.suggests_mask(port.name) and names.suggests_other_sequence(port.name) for port in ports)
    if not contexts or has_other_mask or names.suggests_own_mask(mask.name):
        return Feeding.MASK
    length = _length(mask)
    is_of_context = length is not None and any(length == _length(port) for port in contexts)
    is_of_tokens = length is not None and (length == _length(tokens) or names.suggests_whole_cache(str(length)))
    if is_of_context == is_of_tokens:
        raise NoLoop(Obstacle.UNCLEAR_INPUT, mask.name)
    return Feeding.CONTEXT if is_of_context else Feeding.MASK


def _step_feeding(port: Port, tokens: Port, first_inputs: Mapping[str, Feeding]) -> Feeding:
    """Return how an input of the cached step is fed.

    An input that the first decoder lacks can be fed only if the loop itself can make it. Raises NoLoop.
    """
    if port is tokens:
        return Feeding.TOKENS
    if port.name in first_inputs:
        return first_inputs[port.name]
    if _counts_positions(port):
        return Feeding.POSITIONS
    has_context = Feeding.CONTEXT in first_inputs.values()
    # The decoder's own mask grows with each step, and the encoder's does not.
    is_own_mask = names.suggests_own_mask(port.name) or not has_context
    if names.is_attention_mask(port.name) and is_own_mask and len(port.shape or ()) == 2:
        return Feeding.MASK
    raise NoLoop(Obstacle.UNCLEAR_INPUT, port.name)
