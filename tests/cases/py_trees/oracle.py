#!/usr/bin/env python3
"""Print random behaviour trees, and what py_trees does with them, as JSON Lines.

    pip install 'py_trees==2.6.*'
    python oracle.py --seed 1 --count 400 > cases.jsonl

README.md gives the format and the rules.
"""

import argparse
import json
import random
from collections.abc import Callable
from typing import NotRequired, TypedDict

from py_trees import composites, decorators
from py_trees.behaviour import Behaviour
from py_trees.common import ParallelPolicy, Status

TICKS = 8
MAX_DEPTH = 4  # edges from the root to the deepest leaf
MAX_LEAVES = 14

STATUS = {"S": Status.SUCCESS, "F": Status.FAILURE, "R": Status.RUNNING}
LETTER = {status: letter for letter, status in STATUS.items()}

COMPOSITES: dict[str, Callable[[list[Behaviour]], Behaviour]] = {
    "sequence": lambda c: composites.Sequence("", memory=True, children=c),
    "reactive_sequence": lambda c: composites.Sequence("", memory=False, children=c),
    "selector": lambda c: composites.Selector("", memory=True, children=c),
    "reactive_selector": lambda c: composites.Selector("", memory=False, children=c),
    "parallel": lambda c: composites.Parallel(
        "", ParallelPolicy.SuccessOnAll(synchronise=True), c
    ),
    "race": lambda c: composites.Parallel("", ParallelPolicy.SuccessOnOne(), c),
}
DECORATORS: dict[str, Callable[[Behaviour, int], Behaviour]] = {
    "invert": lambda c, n: decorators.Inverter("", c),
    "force_success": lambda c, n: decorators.FailureIsSuccess("", c),
    "force_failure": lambda c, n: decorators.SuccessIsFailure("", c),
    "retry": lambda c, n: decorators.Retry("", c, num_failures=n),
    "repeat": lambda c, n: decorators.Repeat("", c, num_success=n),
}

# Weights of S, F and R in a script. Lopsided leaves let a tick reach late children.
MIXES = [(1, 1, 1), (1, 1, 3), (4, 1, 2), (1, 4, 2), (1, 0, 1), (0, 1, 1)]


class Spec(TypedDict):
    """A node of a tree."""

    kind: str
    id: NotRequired[int]
    script: NotRequired[str]
    n: NotRequired[int]
    children: NotRequired[list["Spec"]]


class Tick(TypedDict):
    """What one tick of the root did."""

    status: str
    ticked: list[int]
    halted: list[int]


def random_tree(rng: random.Random) -> Spec:
    """A tree whose root is not a leaf, with leaves numbered from 0, left to right."""
    leaves = 0

    def grow(depth: int, room: int) -> Spec:
        nonlocal leaves
        if depth == MAX_DEPTH or (depth > 0 and rng.random() < 0.1 + 0.15 * depth):
            leaves += 1
            script = "".join(rng.choices("SFR", rng.choice(MIXES), k=TICKS))
            return {"kind": "leaf", "id": leaves - 1, "script": script}
        if rng.random() < (0.15 if depth == 0 else 0.35) or (
            room == 1 and rng.random() < 0.8
        ):
            node: Spec = {"kind": rng.choice([*DECORATORS, "retry", "repeat"])}
            if node["kind"] in ("retry", "repeat"):
                node["n"] = rng.choice([1, 2, 2, 3, 3, 4])
            return {**node, "children": [grow(depth + 1, room)]}
        kind = rng.choice(list(COMPOSITES))
        width = min(room, rng.choice([1, 2, 2, 2, 2, 3, 3, 3, 4, 5]))
        shares = [1] * width
        for _ in range(room - width):
            shares[rng.randrange(width)] += 1
        return {"kind": kind, "children": [grow(depth + 1, share) for share in shares]}

    return grow(0, rng.randint(2, MAX_LEAVES))


class Leaf(Behaviour):
    """Answers with the letter of its script for the current root tick."""

    def __init__(self, spec: Spec, log: list[Tick]) -> None:
        super().__init__(str(spec["id"]))
        self.spec, self.log = spec, log

    def update(self) -> Status:
        self.log[-1]["ticked"].append(self.spec["id"])
        return STATUS[self.spec["script"][len(self.log) - 1]]

    def terminate(self, new_status: Status) -> None:
        # py_trees also invalidates finished and idle leaves; that is not a halt.
        if new_status == Status.INVALID and self.status == Status.RUNNING:
            self.log[-1]["halted"].append(self.spec["id"])


def build(spec: Spec, log: list[Tick]) -> Behaviour:
    kind = spec["kind"]
    if kind == "leaf":
        return Leaf(spec, log)
    children = [build(child, log) for child in spec["children"]]
    if kind in COMPOSITES:
        return COMPOSITES[kind](children)
    return DECORATORS[kind](children[0], spec.get("n", 0))


def run(tree: Spec) -> list[Tick]:
    log: list[Tick] = []
    root = build(tree, log)
    for _ in range(TICKS):
        log.append({"status": "", "ticked": [], "halted": []})
        root.tick_once()
        log[-1]["status"] = LETTER[root.status]
    return log


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=400)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    for _ in range(args.count):
        tree = random_tree(rng)
        print(json.dumps({"tree": tree, "ticks": run(tree)}, separators=(",", ":")))


if __name__ == "__main__":
    main()
