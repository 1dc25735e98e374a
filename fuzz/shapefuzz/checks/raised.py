"""Which node raised, crashed or hung?"""

import re

from hypothesis_onnx.space import Feed
from shapefuzz.checks.symptom import Symptom
from shapefuzz.graphs import surgery
from shapefuzz.graphs.subject import Subject
from shapefuzz.graphs.tracing import taken_branches
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome

_FUSED_SUFFIX = re.compile(r"(_nchwc|_token_\d+|/\w+Fusion/?.*)$")


def as_named(subject: Subject, feed: Feed, outcome: Outcome) -> Symptom | None:
    """The symptom, where the runtime names its node. Optimisation fuses and renames nodes, so ask without it."""
    if outcome.status not in ("error", "load_error"):
        return None
    plain = subject.run(feed, optimise=False)
    if plain.status == outcome.status:
        names, said = messages.named_nodes(plain.message), plain.message
    else:
        optimised = subject.variant(surgery.copy_of(subject.model)).run(feed) if subject.is_original else outcome
        said = outcome.message
        names = [_FUSED_SUFFIX.sub("", name) for name in messages.named_nodes(optimised.message)[:1]]
    node = next((name for name in names if name in subject.graph.nodes), None)
    return None if node is None else Symptom(outcome.status, messages.essence(said), node=node)


def by_bisection(subject: Subject, feed: Feed, outcome: Outcome, timeout: float) -> Symptom:
    """Run ever shorter parts of the graph, and descend into the branch or body that is to blame."""

    def shows(variant: Subject) -> bool:
        return variant.run(feed, timeout=timeout).status == outcome.status

    blamed = None
    while (index := _first_bad(subject, feed, outcome, timeout)) is not None:
        node = subject.model.graph.node[index]
        blamed = node.name
        upto = subject.variant(surgery.prefix(subject.model, index + 1))
        if node.op_type == "If" and (taken := taken_branches(upto, [node], feed)):
            subject = subject.variant(surgery.inline_branches(upto.model, taken))
        elif node.op_type in ("Loop", "Scan"):
            subject = subject.variant(surgery.lift_body(upto.model, node.name))
        else:
            break
        if not subject.model.graph.output or not shows(subject):
            break
    known = blamed if blamed in subject.lab.working.graph.nodes else None
    return Symptom(outcome.status, messages.essence(outcome.message), node=known)


def _first_bad(subject: Subject, feed: Feed, outcome: Outcome, timeout: float) -> int | None:
    places = [index for index, node in enumerate(subject.model.graph.node) if node.op_type != "Constant"]
    good, bad = -1, len(places) - 1
    while bad - good > 1:
        middle = (good + bad) // 2
        part = subject.variant(surgery.prefix(subject.model, places[middle] + 1))
        if part.run(feed, timeout=timeout).status == outcome.status:
            bad = middle
        else:
            good = middle
    return places[bad] if places else None
