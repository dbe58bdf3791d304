"""A user's classes, with all that Python and pydantic put off until first use."""

import sys
from importlib import import_module

import pytest

from servesim import Scenario, sweep
from sim.studies.running.objects import object_digest

SEQS = {"pools.main.scheduler.max_num_seqs": [1, 2]}
SOURCE = """
from dataclasses import dataclass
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

class Mine(Policy):
    class Options(Options):
        rank: Rank

    def order(self, seq: Sequence) -> Key:
        assert Link().after is None
        return self.options.rank.of(same(fmean(getattr(seq, name) for name in Features.__annotations__), seq))

class Rank(Options):
    def of(self, size: float) -> Key:
        return -size
"""


@pytest.fixture
def from_a_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def load(source):
        (tmp_path / "deferring.py").write_text(source)
        sys.modules.pop("deferring", None)
        return import_module("deferring").Mine

    yield load
    sys.modules.pop("deferring", None)


def test_the_digest_follows_the_code_and_nothing_else(from_a_module):
    edits = ("return -size", "return size"), ("input_tokens:", "priority:"), ("import fmean", "import mean as fmean")
    sources = [SOURCE, SOURCE, *(SOURCE.replace(*edit) for edit in edits)]
    from_a_module(SOURCE)  # A first import shares strings that later ones copy, and a pickle shows that.
    first, again, *edited = (object_digest(from_a_module(source)) for source in sources)
    assert first == again
    assert len({None, first, *edited}) == 2 + len(edits)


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
