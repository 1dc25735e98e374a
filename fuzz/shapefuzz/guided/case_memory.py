"""How much memory a guided case may take.

Mutations keep pushing sizes up, so a long run sooner or later takes whatever it is allowed. Unless the user has
chosen a limit, it is therefore allowed only what the model and the stated ranges need.
"""

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.guided.rounds import FuzzJob
from shapefuzz.model.variant import Variant
from shapefuzz.search.deciding import stated_ends
from shapefuzz.search.oracle import Oracle

# With all the processes of a run around it, a case of this size stays under 1 GB.
_USUAL_BYTES = 400 * 2**20
# Checks run larger batches beside a case, and an estimate counts only the largest of the values that are alive.
_HEADROOM = 4


def case_memory(variant: Variant, job: FuzzJob) -> int:
    """Return the bytes that one case may take: --memory if it was given, and else a few times what the model needs."""
    if job.settings.has_stated_memory:
        return job.settings.memory
    needs = [_measured_bytes(variant, job, base) for base in job.bases]
    needs.append(job.stated_bytes)
    return min(job.settings.memory, max(_USUAL_BYTES, _HEADROOM * max(needs)))


def _measured_bytes(variant: Variant, job: FuzzJob, recipe: Recipe) -> int:
    """Run a recipe, and return how much memory that takes beyond the loaded model."""
    program = variant.program()
    variant.runner.load(program)
    with variant.runner.watching_memory() as watch:
        variant.run(job.proof.space.feed(recipe))
    mapped_weights = program.weight_bytes if program.shares_weights else 0  # the first run reads them in
    return watch.peak - watch.start - mapped_weights


def stated_bytes(oracle: Oracle) -> int:
    """The most memory at an end of a stated range or condition, or where all stated dims are at their largest.

    A worker cannot work this out, since its copy of the proof has no shapes of tensors.
    """
    space = oracle.space
    largest = {name: dim.sizes.high for name, dim in space.dims.items() if dim.stated and dim.sizes.high}
    corners = [space.resized(base, largest) for base in oracle.bases]
    recipes = [*stated_ends(oracle.proof, oracle.bases), *filter(space.admits, corners)]
    return max((oracle.workload(recipe).memory for recipe in recipes), default=0)
