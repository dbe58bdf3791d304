"""A user's classes, with all that Python and pydantic put off until first use."""

import os
import subprocess
import sys
from importlib import import_module

import pytest

from servesim import Scenario, sweep
from sim.studies.running.objects import object_digest

SEQS = {"pools.main.scheduler.max_num_seqs": [1, 2]}
SOURCE = """
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pydantic import field_validator
from typing import TYPE_CHECKING
from servesim import Options, Policy
lazy from statistics import fmean

if TYPE_CHECKING:
    from servesim import Sequence

type Key = float | None

class Features:
    input_tokens: float

@dataclass
class Link:
    after: Link | None = None

def same[T](value: T, seq: Sequence) -> T:
    return value

@cache
def depth(n):
    import beside
    return depth(n - 1) if n else +beside.STEP

class Mine(Policy):
    served = Counter()

    class Options(Options):
        rank: Rank
        low: int = 0
        high: int = 0

        @field_validator("low")
        @classmethod
        def negate(cls, value):
            return -value

    def order(self, seq: Sequence) -> Key:
        assert Link().after is None and "gold" in {"gold", "silver", "bronze"}
        self.served[seq.input_tokens // 300] += depth(2)
        if self.served.total() > 40:  # As it would be if the class outlived a run.
            return 0
        return self.options.rank.of(same(fmean(getattr(seq, name) for name in Features.__annotations__), seq))

class Rank(Options):
    def of(self, size: float) -> Key:
        return -size
"""


@pytest.fixture
def from_a_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "beside.py").write_text("STEP = 1")

    def load(source):
        (tmp_path / "deferring.py").write_text(source)
        sys.modules.pop("deferring", None)
        return import_module("deferring").Mine

    yield load
    for name in ("deferring", "beside"):
        sys.modules.pop(name, None)


def test_the_digest_follows_the_code_and_nothing_else(from_a_module, tmp_path):
    edits = ("return -size", "return size"), ("input_tokens:", "priority:"), ("import fmean", "import mean as fmean")
    edits += ("+beside", "-beside"), ('validator("low")', 'validator("high")')
    sources = [SOURCE, SOURCE, *(SOURCE.replace(*edit) for edit in edits)]
    first, again, *edited = (object_digest(from_a_module(source)) for source in sources)
    assert first == again
    (tmp_path / "beside.py").write_text("STEP = 2")
    assert len({None, first, *edited, object_digest(from_a_module(SOURCE))}) == 3 + len(edits)


def test_the_digest_is_the_same_in_another_process(from_a_module, tmp_path):
    from_a_module(SOURCE)
    code = "import deferring, sim.studies.running.objects as o; print(o.object_digest(deferring.Mine))"
    shared = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}  # The second reads bytecode.
    environments = (shared | {"PYTHONHASHSEED": seed} for seed in "12")
    one, other = (subprocess.check_output([sys.executable, "-c", code], env=each) for each in environments)
    assert one == other != b"None\n"


def test_the_digest_follows_a_relative_import_inside_a_function(tmp_path, monkeypatch):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/keys.py").write_text("def key():\n    from . import signs\n    return signs.SIGN")
    monkeypatch.syspath_prepend(tmp_path)
    key, digests = import_module("rules.keys").key, {None}
    for sign in (1, -1):
        (tmp_path / "rules/signs.py").write_text(f"SIGN = {sign}")
        digests.add(object_digest(key))
    del sys.modules["rules"], sys.modules["rules.keys"]
    assert len(digests) == 3


def test_pickling_leaves_the_users_annotations_deferred(from_a_module):
    policy = from_a_module(SOURCE)
    assert object_digest(policy)
    sys.modules["deferring"].Sequence = int
    assert policy.order.__annotations__["seq"] is int


def test_workers_run_the_same_class(from_a_module):
    def figures(workers):
        scheduler = {"policy": from_a_module(SOURCE), "options": {"rank": {}}}
        workload = {"rate": 200, "num_requests": 40, "input_tokens": {"dist": "uniform", "min": 9, "max": 900}}
        pools = {"main": {"gpu": "h100-sxm", "scheduler": scheduler}}
        scenario = Scenario.from_data(
            {"model": "llama-3.1-8b", "pools": pools, "workload": workload | {"output_tokens": 4}}
        )
        return [point.figures for point in sweep(scenario, SEQS, workers=workers).points]

    assert figures(2) == figures(1)
