"""Holds proofs and value roles against ONNX Runtime on all of ONNX's own operator tests, with dynamic inputs.

python benchmarks/onnx_examples.py [REGEX]
"""

import collections
import multiprocessing
import re
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.operator_examples import examples, judge

MOST_SECONDS = 60


def judge_apart(example: Any) -> str:
    """In a process of its own, since some sizes crash the runtime."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=lambda: theirs.send(judge(example)))
    process.start()
    process.join(MOST_SECONDS)
    process.kill()
    return ours.recv() if ours.poll() else f"died: {process.exitcode}"


def main() -> int:
    counts: collections.Counter[str] = collections.Counter()
    for example in examples():
        if re.search(sys.argv[1] if sys.argv[1:] else "", example.name):
            kind, _, detail = judge_apart(example).partition(": ")
            counts[kind] += 1
            if detail:
                print(f"{example.name}: {kind}: {detail}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return int(not counts.keys() <= {"proved", "observed", "skipped"})


if __name__ == "__main__":
    sys.exit(main())
