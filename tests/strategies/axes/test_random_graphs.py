"""Random chains of operators that move the rows about: whatever is proved of one must hold in ONNX Runtime."""

import random

import numpy as np

from support.building import build_from_parts
from support.operator_cases import attempt
from support.rows import Followed, rows_stay_apart
from support.spaces import runner

GRAPHS = 150
# A size is a list of factors. These are the vectors that hold them.
FACTORS = {"b": "b", "t": "t", 1: "$[1]", 2: "$[2]"}
START = "b = Shape<end = 1>(v0) t = Shape<start = 1, end = 2>(v0)"


class Chain:
    """Builds a graph that runs at every size, by keeping the factors of each axis."""

    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), [START]
        self.value, self.axes = "v0", [["b"], ["t"], [2]]
        self.earlier = []
        moves = [self.reshape, self.reshape, self.transpose, self.double, self.halve, self.work, self.add, self.pick]
        for _ in range(self.random.randint(2, 6)):
            self.earlier.append((self.value, self.factors))
            self.axis = self.random.randrange(len(self.axes))
            self.random.choice(moves)()
        self.model = build_from_parts("float[batch, time, 2] v0", " ".join([*self.lines, f"y = Neg({self.value})"]))

    @property
    def factors(self):
        return [factor for axis in self.axes for factor in axis]

    def node(self, text):
        self.lines.append(f"v{len(self.lines)} = {text}")
        return f"v{len(self.lines) - 1}"

    def size(self, factors):
        name = "$[1]"
        for factor in factors:
            name = self.node(f"Mul({name}, {FACTORS[factor]})")
        return name

    def shape(self, axes):
        return self.node(f"Concat<axis = 0>({', '.join(map(self.size, axes))})")

    def count(self, factors):
        """The indices of the chosen axis."""
        return self.node(f"Range($0, {self.node(f'Squeeze({self.size(factors)})')}, $1)")

    def reshape(self):
        factors = self.factors
        if self.random.random() < 0.25:
            self.random.shuffle(factors)
        self.axes = [[]]
        for factor in factors:
            self.axes[-1].append(factor)
            if self.random.random() < 0.5:
                self.axes.append([])
        self.value = self.node(f"Reshape({self.value}, {self.shape(self.axes)})")

    def transpose(self):
        order = self.random.sample(range(len(self.axes)), len(self.axes))
        self.value, self.axes = self.node(f"Transpose<perm = {order}>({self.value})"), [self.axes[at] for at in order]

    def double(self):
        other = self.node(f"Sin({self.value})")
        self.value = self.node(f"Concat<axis = {self.axis}>({self.value}, {other})")
        self.axes[self.axis] = [2, *self.axes[self.axis]]

    def halve(self):
        if 2 not in self.axes[self.axis]:
            return
        half = list(self.axes[self.axis])
        half.remove(2)
        start = self.random.choice(["$[0]", "$[1]", self.size(half)])
        end = self.node(f"Add({start}, {self.size(half)})")
        self.value, self.axes[self.axis] = self.node(f"Slice({self.value}, {start}, {end}, $[{self.axis}])"), half

    def work(self):
        self.value = self.node(f"CumSum({self.value}, ${self.axis})")

    def add(self):
        """An earlier value in this shape, or something that is made at its size."""
        alike = [name for name, factors in self.earlier if sorted(map(str, factors)) == sorted(map(str, self.factors))]
        lone = [axis if at == self.axis else [] for at, axis in enumerate(self.axes)]
        kind = self.random.choice(["earlier", "earlier", "count", "tiled"])
        if kind == "earlier":
            other = self.node(f"Reshape({self.random.choice(alike)}, {self.shape(self.axes)})")
        else:
            split = self.random.randint(0, len(lone[self.axis])) if kind == "tiled" else 0
            counted = self.count(lone[self.axis][split:])
            tiled = self.node(f"Tile({counted}, {self.size(lone[self.axis][:split])})")
            other = self.node(f"Reshape({self.node(f'Cast<to = 1>({tiled})')}, {self.shape(lone)})")
        self.value = self.node(f"Add({self.value}, {other})")

    def pick(self):
        """Indices that count the outer factors of an axis, each at some stride and offset."""
        factors = self.axes[self.axis]
        split = self.random.randint(0, len(factors))
        stride = self.size(self.random.choice([factors[split:], factors[split:], []]))
        scaled = self.node(f"Mul({self.count(factors[:split])}, {stride})")
        indices = self.node(f"Add({scaled}, ${self.random.choice([0, 0, 1, -1])})")
        self.value = self.node(f"Gather<axis = {self.axis}>({self.value}, {indices})")
        self.axes[self.axis] = factors[:split]


def verdict(seed):
    """What the runtime says of a proof. None if there is none, or the graph does not run."""
    model = Followed(Chain(seed).model)
    flow = model.flow("batch")
    if not flow.is_independent:
        return None
    values, run = np.random.default_rng(seed), runner(model.model, is_optimised=False)
    feeds = [{"v0": values.normal(size=(3, 2, 2)).astype(np.float32)} for _ in range(2)]
    return rows_stay_apart(flow, lambda feed: attempt(run, feed), {"v0": 0}, {"time": 2}, *feeds)


def test_no_random_graph_gets_a_false_proof():
    verdicts = {seed: verdict(seed) for seed in range(GRAPHS)}
    assert [seed for seed, holds in verdicts.items() if holds is False] == []
    assert list(verdicts.values()).count(True) > GRAPHS // 4
