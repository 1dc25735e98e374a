"""What is offered beside a fault's rule: sizes that work, and flags under which neither it nor a doubt is left."""

from collections.abc import Iterable, Mapping

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, at_least
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import simplify
from hypothesis_onnx.shapes.sizes import evaluate, variable, variables
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.checks.step_mismatch import Drifted
from shapefuzz.core.faults import Fault, Trigger, Withheld
from shapefuzz.core.rules import Accept, Limit, Rule, joined
from shapefuzz.core.verdicts import DoesNotApply, NotChecked, SkipReason, Verdict
from shapefuzz.search.accepting import accept_for, without_stretching
from shapefuzz.search.accidents import fills_instance_norms, is_one_area, traded_dims
from shapefuzz.search.proof import Proof
from shapefuzz.triage.baked_grids import exported_shape
from shapefuzz.triage.inquiry import Inquiry

_MOST_EXAMPLES = 3
# A decoder whose cache goes wrong within so few tokens cannot generate, so no range of lengths is a cure.
_FEWEST_TOKENS = 8
# People mostly feed sizes that are multiples of this.
_ROUND_SIZE = 8
# Dims that make up for each other are looked for around this many of the inputs that ran.
_MOST_STARTS = 3
# Every open range has inputs that are too large, and a single step has no pieces that could disagree.
_HARMLESS_SKIPS = (SkipReason.TOO_LARGE, SkipReason.REFERENCE_TOO_SLOW, SkipReason.SINGLE_STEP)


def trigger_with_offer(inquiry: Inquiry, rule: Rule, fault: Fault) -> Trigger:
    """Return the trigger for a rule, with examples of sizes that work and the flags that keep to it."""
    oracle, symptom = inquiry.oracle, fault.symptom
    labels = [label for label in oracle.space.dims if any(label in limit.demand.variables for limit in rule.limits)]
    if symptom.kind == "padding_sensitive" and (clear := size_set(rule.condition)) and clear.only == 1:
        return Trigger(rule)  # a length of 1 leaves no room for padding, and is no cure
    if isinstance(symptom, Drifted) and symptom.params.state.is_decoder and sum(symptom.pieces) <= _FEWEST_TOKENS:
        return Trigger(rule)
    sound, traded = rule, _traded_dims(inquiry, rule)
    shape, shape_source = exported_shape(oracle) if traded else ((), None)
    if shape:
        sound = Rule((*rule.limits, *shape), rule.basis)
        traded = _traded_dims(inquiry, sound)
    if traded and not is_one_area(
        sound.condition & oracle.proof.runs, traded, oracle.variant.graph, oracle.space.batch
    ):
        involved = {*traded, *labels} - {oracle.space.batch}
        sides = tuple(label for label in oracle.space.dims if label in involved)
        return Trigger(rule, withheld=Withheld.SEVERAL_SHAPES, traded_dims=sides)
    shown = _with_coupled_dims(labels, oracle.proof)
    has_a_product = any(each.size.degree > 1 for each in (rule.condition & oracle.proof.runs).comparisons)
    fixes_an_area = bool(traded) and has_a_product
    working = _sizes_that_work(inquiry, sound, symptom.kind, shown)
    if fixes_an_area:
        working = _one_for_each_grid(working, rule.condition & oracle.proof.runs)
    examples = _best_examples(working, oracle.space.batch)
    accept = safe_accept(inquiry, sound.limits)
    withheld = None
    if accept is None:
        withheld = Withheld.REGROUPED if without_stretching(oracle.proof, sound.limits) else Withheld.STRETCHED
    elif _lets_in_unjudged_sizes(inquiry, rule, accept, symptom.kind):
        accept, withheld = None, Withheld.UNJUDGED
    smallest_first = sorted(examples, key=lambda sizes: max(sizes.values(), default=0))
    return Trigger(
        rule,
        stretched=_stretched_sizes(oracle.proof, rule),
        works=tuple(smallest_first),
        fixes_an_area=fixes_an_area,
        shape_source=shape_source,
        accept=accept,
        withheld=withheld,
    )


def safe_accept(inquiry: Inquiry, limits: Iterable[Limit]) -> Accept | None:
    """Return the flags that keep to these limits, unless they would rule out sizes that are known to be right."""
    limits = list(limits)
    accept = accept_for(inquiry.oracle.proof, limits)
    return None if accept and _rules_out_right_sizes(inquiry, accept, limits) else accept


def _rules_out_right_sizes(inquiry: Inquiry, accept: Accept, limits: list[Limit]) -> bool:
    """Return whether the flags leave out an input that was found right, because its samples seem to be regrouped.

    The sizes at which the samples stay whole are only the likeliest reading of a Reshape, so a run can refute them.
    That takes the user's own sample, or a batch that did not mix. A single generated sample may run and be wrong.
    """
    oracle, space = inquiry.oracle, inquiry.oracle.space
    rows = oracle.proof.rows
    if rows is None or oracle.proof.whole_rows == TRUE:
        return False
    plain = [base.patterns for base in oracle.bases]
    for recipe, result in inquiry.results.items():
        if result.status != "passed" or recipe.patterns not in plain or space.unusual_input(recipe):
            continue
        point = space.point(recipe)
        keeps_samples_apart = point[rows.dim] > 1 and result.clears("batch_mixing")
        seems_regrouped = joined(limits).holds(point) and not oracle.proof.whole_rows.holds(point)
        if (keeps_samples_apart or recipe.uses_sample) and seems_regrouped and not accept.admits(point):
            return True
    return False


def _traded_dims(inquiry: Inquiry, rule: Rule) -> tuple[str, ...]:
    """Return two dims that make up for each other among the sizes that would be offered, if the rule is about either.

    Only one of those shapes was traced, and a constant that was made for it merely happens to fit the others.
    """
    oracle, space, proof = inquiry.oracle, inquiry.oracle.space, inquiry.oracle.proof
    offered = rule.condition & proof.runs & proof.sound_sizes
    labels = rule.condition.variables
    coupled = [part for part in offered.comparisons if len(part.variables) > 1 and part.variables & labels]
    if not coupled:
        return ()
    offered &= space.free_condition(space.allowed)
    ran = [recipe for recipe, result in inquiry.results.items() if result.ran and not space.empty_dims(recipe)]
    points = [space.point(recipe) for recipe in sorted(ran, key=space.elements)]
    # A size at which an output breaks its declaration is a failure of its own, and is not offered either.
    for _, _, promise in proof.promises(oracle.variant.outputs):
        if promise.variables <= proof.least.keys() and any(map((offered & promise).holds, points)):
            offered &= promise
    starts = [point for point in points if offered.holds(point)]
    for point in starts[:_MOST_STARTS]:
        traded = traded_dims(offered, point, space)
        if not labels.isdisjoint(traded):
            return traded
    return ()


def _sizes_that_work(inquiry: Inquiry, rule: Rule, kind: str, labels: list[str]) -> list[dict[str, int]]:
    """Return the sizes of these dims in each ordinary run that kept to the rule and had no failure of any kind."""
    space, proof = inquiry.oracle.space, inquiry.oracle.proof
    fits_windows = all_of(at_least(variable(label), proof.least_for_windows(label)) for label in labels)
    fills_norms = fills_instance_norms(inquiry.oracle.variant.graph, proof.analysis, space)
    sound = rule.condition & proof.sound_sizes & fits_windows & fills_norms
    may_mix = _may_mix(proof)
    clear = []
    for recipe, result in inquiry.results.items():
        has_no_result = any(symptom.kind == "empty_output" for symptom in result.symptoms)
        is_clear = result.status == "passed" and result.clears(kind) and not has_no_result
        if may_mix and recipe.sizes.get(space.batch or "", 1) > 1:
            is_clear &= result.clears("batch_mixing")
        if is_clear and not space.unusual_input(recipe) and sound.holds(space.point(recipe)):
            clear.append(recipe)
    found = {}
    for recipe in _with_fewest_empty_values(proof, clear):
        sizes = {label: recipe.sizes[label] for label in labels}
        found[tuple(sizes.values())] = sizes
    return list(found.values())


def _with_fewest_empty_values(proof: Proof, recipes: list[Recipe]) -> list[Recipe]:
    """Leave out the inputs so short that some inner value is empty for them and not for others.

    They run, but a mean of nothing is no result.
    """
    shapes = [tensor.shape or () for tensor in proof.analysis.paths[0].tensors.values()]
    sizes = {size for shape in shapes for size in shape if variables(size)}
    # An empty cache is ordinary, so only sizes that follow other dims count.
    never_empty = {label for label, least in proof.space.least.items() if least}
    followed = [size for size in sizes if variables(size) <= never_empty]
    counts = [sum(evaluate(size, recipe.sizes) == 0 for size in followed) for recipe in recipes]
    fewest = min(counts, default=0)
    return [recipe for recipe, count in zip(recipes, counts, strict=True) if count == fewest]


def _lets_in_unjudged_sizes(inquiry: Inquiry, rule: Rule, accept: Accept, kind: str) -> bool:
    """Whether the flags admit sizes at which a check was asked, and could never tell. Those may be just as wrong.

    It is the fault's own check that counts. For flags that choose the batch of a graph that may mix it, the check of
    mixing counts too. Rows that are put into groups, as frames into clips, are no samples for that check to judge.
    """
    if _has_unjudged_sizes(inquiry, accept, kind):
        return True
    rows = inquiry.oracle.proof.rows
    if rows is None or rows.dim not in accept.labels | rule.condition.variables:
        return False
    can_be_asked = "batch_mixing" in inquiry.oracle.checks.kinds
    return _may_mix(inquiry.oracle.proof) and can_be_asked and _has_unjudged_sizes(inquiry, accept, "batch_mixing")


def _may_mix(proof: Proof) -> bool:
    """Whether the graph has a node that may let the samples affect each other, and does not seem to mean it."""
    rows = proof.rows
    if rows is None or rows.basis is Basis.GUESSED:
        return False
    return bool(rows.flow.suspects) and not rows.flow.groupings and not rows.pairings


def _has_unjudged_sizes(inquiry: Inquiry, accept: Accept, kind: str) -> bool:
    """Whether one check was asked at some sizes that the flags admit, and never cleared them.

    Those sizes may be just as wrong, so the flags cannot be said to avoid the fault.
    """
    oracle = inquiry.oracle
    plain = [base.patterns for base in oracle.bases]
    cleared, unjudged = set(), set()
    for recipe, result in inquiry.results.items():
        if oracle.space.empty_dims(recipe) or not accept.admits(oracle.space.point(recipe)):
            continue
        sizes = tuple(recipe.sizes[label] for label in sorted(accept.labels & recipe.sizes.keys()))
        verdict = result.verdicts.get(kind)
        if result.clears(kind):
            cleared.add(sizes)
        elif recipe.patterns in plain and _could_not_tell(verdict):
            unjudged.add(sizes)
    return not unjudged <= cleared


def _could_not_tell(verdict: Verdict | None) -> bool:
    """Whether a check applied to an input, and yet could not judge it."""
    if not isinstance(verdict, NotChecked) or isinstance(verdict, DoesNotApply):
        return False
    return verdict.reason not in _HARMLESS_SKIPS


def _stretched_sizes(proof: Proof, rule: Rule) -> Condition | None:
    """Return the sizes that keep to a rule and run, though an axis of 1 is stretched there. None if there are none."""
    labels = rule.condition.variables
    stretched = ~proof.unstretched(labels) & rule.condition
    if solve(stretched & proof.runs, least=proof.least) is None:
        return None
    on_those_dims = joined(limit for limit in proof.limits if limit.condition.variables <= labels)
    sizes = simplify(stretched & on_those_dims, TRUE, proof.least)
    return sizes if sizes.variables else None


def _with_coupled_dims(labels: list[str], proof: Proof) -> list[str]:
    """Add the dims that some limit couples with these. A height that works says little if the area has a limit."""
    coupled = [limit.demand.variables for limit in proof.limits if not limit.demand.variables.isdisjoint(labels)]
    return [label for label in proof.space.dims if label in labels or any(label in names for names in coupled)]


def _one_for_each_grid(working: list[dict[str, int]], condition: Condition) -> list[dict[str, int]]:
    """Keep the roundest of the sizes that give the same rows and columns of an area, as 64 x 64 and 64 x 70 may."""
    products = [monomial for each in condition.comparisons for monomial, _ in each.size.terms if len(monomial) > 1]
    factors = [atom for monomial in products for atom in monomial]
    by_grid: dict[tuple[int, ...], dict[str, int]] = {}
    for sizes in sorted(working, key=_roundness):
        grid = tuple(int(atom.evaluate(sizes)) for atom in factors if atom.variables <= sizes.keys())
        by_grid.setdefault(grid, sizes)
    return list(by_grid.values())


def _best_examples(working: list[dict[str, int]], batch: str | None) -> list[dict[str, int]]:
    """Choose a few of the sizes that work. Those that differ only in the batch count once, with the smallest."""

    def of_a_sample(sizes: dict[str, int]) -> dict[str, int]:
        return {label: size for label, size in sizes.items() if label != batch} or sizes

    distinct: dict[tuple[int, ...], dict[str, int]] = {}
    for sizes in sorted(working, key=lambda sizes: sizes.get(batch or "", 0)):
        distinct.setdefault(tuple(of_a_sample(sizes).values()), sizes)
    return sorted(distinct.values(), key=lambda sizes: _roundness(of_a_sample(sizes)))[:_MOST_EXAMPLES]


def _roundness(sizes: Mapping[str, int]) -> tuple[bool, bool, int]:
    """Sorts first what people feed: round sizes, then square pictures, then small ones."""
    is_odd = any(size % _ROUND_SIZE for size in sizes.values())
    is_oblong = len(set(sizes.values())) > 1
    return is_odd, is_oblong, sum(sizes.values())
