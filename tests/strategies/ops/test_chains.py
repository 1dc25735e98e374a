"""Random chains of operators, which meet each other's special cases as no single node does."""

import random
import re

import pytest

from support.operator_cases import Case, assert_agrees, needs_current_runtime

# Each takes and gives integers of rank 3. N is a small number, S a size, and K a step.
STEPS = [
    "Slice $ {N} {S} {X} {K}",
    "Slice $ {S} {N} {X} {-K}",
    "Slice $ {N} {9223372036854775807} {X} {K} | Concat<axis=X> $ $$",
    "Slice $ {0} {N} {X} | Add $ $$",
    "Transpose<perm=[2,0,1]> $",
    "Transpose<perm=[0,2,1]> $ | Max $ $$",
    "Reshape $ {0,-1,K}",
    "Reshape $ {S,K,-1}",
    "Reshape $ {-1,a,b}",
    "Shape $ | Div $ {1,K,1} | Expand ~[1,1,1] $",
    "Expand $ {S,1,1}",
    "Tile $ {1,K,1}",
    "Pad $ {0,N,0,0,K,N}",
    'Pad<mode="reflect"> $ {0,0,K,0,0,1}',
    "Add $ ~[S]",
    "Sub $ (S)",
    "Div $ (K)",
    "Mod $ (K)",
    "Mul $ (N)",
    "Min $ (S)",
    "Gather ~[9] $",
    "Gather ~[S] $",
    "Gather<axis=X> $ ~[S]",
    "GatherElements<axis=X> $ $",
    "Less $ (S) | Where $ $$ (N)",
    "ReduceMax $ {X}",
    "ReduceSum $ {X}",
    "CumSum $ (X)",
    "Split<axis=X,num_outputs=2> $ :2",
    "TopK<axis=X> $ {K} :2",
    "Cast<to=1> $ | MaxPool<kernel_shape=[K],strides=[2]> $ | Cast<to=7> $",
    "Cast<to=1> $ | Resize $ _ f{1,1.5,0.5} | Cast<to=7> $",
    "Cast<to=1> $ | Div $ f(K) | Ceil $ | Cast<to=7> $",
]
CHOICES = {"N": ["-3", "-2", "-1", "0", "1", "2"], "S": ["a", "b", "b-1", "a+1"], "K": "123", "X": "012"}


def chain(seed):
    source = random.Random(seed)
    steps = [source.choice(["Identity ~[1,a,b]", "Add ~[a,1,b] ~[2,1]"])]
    for step in source.choices(STEPS, k=source.randint(2, 5)):
        for letter, choices in CHOICES.items():
            step = re.sub(rf"\b{letter}\b", source.choice(choices), step)
        steps.append(step)
    return " | ".join(steps)


@needs_current_runtime
@pytest.mark.parametrize("seed", range(40))
def test_a_chain_agrees_with_the_runtime(seed):
    case = Case(chain(seed))
    assert_agrees(case.model, case.points(), case.feed, is_proved=None)
