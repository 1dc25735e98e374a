"""Cases a second, against a bare ONNX Runtime loop, an in-process Hypothesis loop and other versions. One core.

python benchmarks/throughput.py --encoder minilm.onnx --small dynamic_batch_flatten.onnx
"""

import argparse
import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies
from hypothesis.extra.numpy import arrays

from common import shapefuzz, use_one_core

CHECKS = ("--checks", "error,crash,hang")
ROUNDS = 3


def open_session(model: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def bare_loop(model: Path, seconds: float) -> float:
    """The same feed again and again, with nothing generated and nothing checked."""
    session = open_session(model)
    feed = {port.name: np.ones((2, 32), np.int64) for port in session.get_inputs()}
    feed["input_ids"] = np.random.default_rng(0).integers(0, 30000, (2, 32))
    started, runs = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        session.run(None, feed)
        runs += 1
    return runs / (time.perf_counter() - started)


def hypothesis_loop(model: Path, examples: int, fill_with_numpy: bool) -> float:
    """The test that a user would write, with its arrays drawn by Hypothesis or, faster, filled from a drawn seed."""
    session = open_session(model)
    port = session.get_inputs()[0]
    shapes = strategies.integers(1, 4).map(lambda batch: (batch, *port.shape[1:]))
    seeded = strategies.tuples(shapes, strategies.integers(0, 2**32)).map(
        lambda drawn: np.random.default_rng(drawn[1]).standard_normal(drawn[0], np.float32)
    )
    runs = 0

    @hypothesis.settings(max_examples=examples, database=None, deadline=None, derandomize=True)
    @hypothesis.given(
        seeded if fill_with_numpy else arrays(np.float32, shapes, elements=strategies.floats(-1, 1, width=32))
    )
    def test(array: Any) -> None:
        nonlocal runs
        session.run(None, {port.name: array})
        runs += 1

    started = time.perf_counter()
    test()
    return runs / (time.perf_counter() - started)


def our_rate(model: Path, seconds: float, dims: list[str], python: str = sys.executable) -> float:
    flags = ["--time", seconds, *CHECKS, *(f"--dim={dim}" for dim in dims)]
    report = shapefuzz("run", model.absolute(), *flags, python=python).report
    return float(report["cases"] / report["seconds"])


def compare(title: str, ours: Callable[[], float], others: dict[str, Callable[[], float]]) -> None:
    rounds = [{"shapefuzz": ours(), **{name: rate() for name, rate in others.items()}} for _ in range(ROUNDS)]
    rates = {name: statistics.median(measured[name] for measured in rounds) for name in rounds[0]}
    for name in others:
        ratio = rates["shapefuzz"] / rates[name]
        print(f"{title}: {rates['shapefuzz']:.0f}/s against {rates[name]:.0f}/s for {name}: {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--encoder", type=Path, help="a text encoder with the dims batch_size and sequence_length")
    parser.add_argument("--small", type=Path, help="a small model with one float input and the dim batch")
    parser.add_argument("--baseline", action="append", default=[], help="an interpreter that has another version")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    use_one_core()
    if model := options.encoder:
        dims = ["batch_size=2", "sequence_length=32"]
        compare(
            model.stem,
            lambda: our_rate(model, options.seconds, dims),
            {"a bare loop": lambda: bare_loop(model, options.seconds)},
        )
    if model := options.small:
        loops: dict[str, Callable[[], float]] = {
            "Hypothesis arrays": lambda: hypothesis_loop(model, 1000, False),
            "Hypothesis seeds": lambda: hypothesis_loop(model, 2000, True),
        }
        rate = functools.partial(our_rate, model, options.seconds, ["batch=1..4"])
        loops |= {python: functools.partial(rate, python) for python in options.baseline}
        compare(model.stem, rate, loops)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        hypothesis.configuration.set_hypothesis_home_dir(scratch)
        main()
