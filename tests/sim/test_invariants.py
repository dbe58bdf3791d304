import random
from collections import Counter

import pytest

from schedulers import Scheduler
from schedulers.routers import RoundRobin
from servesim import InvariantError, Policy, PolicyError, Scenario, catalogue, check_policy, simulate
from sim.engine.cluster import Cluster
from sim.studies.generated import awkward_scenario

NAMES = catalogue()
VARIANTS = [
    *((name, {}) for name in NAMES["policies"]),
    ("static", {"max_wait_ms": 35, "streaming": False}),
    ("static", {"padding": "run"}),
    ("orca", {"reserve": "pow2"}),
    ("orca", {"reserve": "oracle"}),
    ("trtllm", {"chunked_context": True}),
    ("trtllm", {"batch_wait_timeout_iters": 3, "batch_wait_max_tokens_ratio": 0.9}),
    ("sglang", {"scheduler_recv_interval": 3}),
]


@pytest.mark.parametrize(("policy", "options"), VARIANTS, ids=str)
def test_every_policy(policy, options):
    assert check_policy(policy, options=options, cases=20) > 200


@pytest.mark.parametrize("order", NAMES["orders"])
@pytest.mark.parametrize("policy", ["continuous", "static", "sglang"])
def test_every_order(policy, order):
    assert check_policy(policy, order=order, cases=8, seed=100) > 60


@pytest.mark.parametrize("router", NAMES["routers"])
def test_every_router(router):
    assert check_policy(router=router, cases=16, seed=200) > 130


class Whimsical(Policy):
    """Uses every action, at random."""

    def order(self, seq):
        return self.rng.random()

    def victim(self, step):
        return list(step.running)[self.rng.integers(len(step.running))]

    def reserve(self, seq):
        return seq.input_tokens + seq.id % 3 * 9

    def plan(self, step):
        choice = self.rng.random()
        if choice < 0.05 and step.running:
            step.preempt(self.victim(step))
        elif choice < 0.1:
            step.resort()
        if choice > 0.6:
            for seq in list(step.running)[:: self.rng.choice([1, -1, 2])]:
                if seq in step.running and step.tokens_left:
                    step.run(seq, min(seq.uncomputed, step.tokens_left, 7))
        else:
            step.decode(with_prefills=True)
            step.hold(self.rng.integers(1, 20))
        for seq in step.waiting:
            step.admit(seq)
        step.wake_at(step.now_s + 0.13)


def test_a_policy_that_uses_every_action():
    assert check_policy(Whimsical, cases=30) > 300


def blocks_held(cluster, replica):
    """Counted from each holder's own view, with a shared block once."""
    step = replica.scheduler.step
    holders = [*step.running, *step.waiting.members, *replica.inbox, *(lease for _, lease in replica.leaving)]
    holders += [
        lease for other in cluster.replicas for source, lease, _ in other.receiver._waiting if source is replica
    ]
    blocks = sum(holder._blocks or (step.blocks_held(holder) if holder in step.running else 0) for holder in holders)
    copies = Counter(copy for holder in holders if holder._holding for copy in holder._holding.copies)
    return blocks - sum((count - 1) * (copy.node.end - copy.node.start) for copy, count in copies.items())


@pytest.mark.parametrize("policy", ["continuous", "static", "trtllm", Whimsical])
def test_blocks_held_and_blocks_free_make_the_pool_at_every_step(monkeypatch, policy):
    clusters, audits, run, plan = [], [], Cluster.run, Scheduler.plan

    def audited_plan(scheduler, now_ps):
        replica = next(replica for replica in clusters[-1].replicas if replica.scheduler is scheduler)
        audits.append(blocks_held(clusters[-1], replica) + scheduler.cache.free == scheduler.cache.num_blocks)
        return plan(scheduler, now_ps)

    monkeypatch.setattr(Cluster, "run", lambda cluster: (clusters.append(cluster), run(cluster)))
    monkeypatch.setattr(Scheduler, "plan", audited_plan)
    check_policy(policy, order="priority", cases=12, seed=300)
    assert len(audits) > 1000
    assert all(audits)


def test_the_checker_catches_unseeded_randomness():
    class Unseeded(Policy):
        draws = random.Random(0)

        def order(self, seq):
            return self.draws.random()

    with pytest.raises(InvariantError, match="two runs of one scenario must agree"):
        check_policy(Unseeded)


def test_the_checker_names_the_case_that_failed():
    class Choosy(Policy):
        def admit(self, seq, step):
            return seq.input_tokens < 40

    with pytest.raises(PolicyError, match=r"(?s)Choosy, at .* stalled.*seed=\d+, cases=1"):
        check_policy(Choosy)


@pytest.mark.parametrize("policy", ["continuous", "static", Whimsical])
def test_replicas_that_run_late_do_as_those_on_time(tmp_path, policy):
    class Watching(RoundRobin):
        """Not known to be blind, so its replicas keep to the clock."""

    for seed in range(24):
        data = awkward_scenario(seed, tmp_path / "t.jsonl", disaggregated=seed % 2 == 1)
        scenario = Scenario.from_data(data).with_overrides({"pools.*.scheduler.policy": policy})
        late, on_time = (simulate(scenario.with_overrides({"router": r}), steps=True) for r in (RoundRobin, Watching))
        assert late.requests.equals(on_time.requests), seed
