import json
from pathlib import Path

import pytest

from servesim import Options, Policy, PolicyError, Router, ScenarioError, load_scenario, save_result, simulate
from tests.helpers import ms, pool, replay

RUN = "run --model opt-13b --gpu h200 --rate 10 --input-tokens 64 --output-tokens 8 --num-requests 20 --replicas 2"


class Gate(Policy):
    class Options(Options):
        opens_s: float = 0

    def start(self):
        self.counters["made"] += 1

    def admit(self, seq, step):
        self.counters["asked"] += 1
        if step.now_s < self.options.opens_s:
            step.wake_at(self.options.opens_s)
        return step.now_s >= self.options.opens_s


@pytest.mark.parametrize("policy", [Gate, Gate(), f"{__file__}:Gate", f"{__name__}:Gate"])
def test_every_way_to_name_a_policy_makes_it_afresh(policy):
    for _ in range(2):
        result = replay([(0, 16, 1)], pool(policy=policy, replicas=3, options={"opens_s": 0.25}))
        assert (ms(result.requests["scheduled_s"]), result.counters) == ([250], {"made": 3, "asked": 2})
        assert result.summary.counter_made == 3


@pytest.mark.parametrize("leap", [True, False])
def test_hooks_are_asked_only_when_something_happens(leap):
    class OneAtATime(Policy):
        def admit(self, seq, step):
            self.counters["asked"] += 1
            return not step.running

    assert replay([(0, 16, 500), (1000, 16, 1)], pool(policy=OneAtATime), leap=leap).counters == {"asked": 3}


@pytest.mark.parametrize(("steps", "plans"), [(1, 20), (5, 1 + 4), (None, 2)])
def test_a_whole_plan_is_asked_for_at_every_step_unless_it_holds(steps, plans):
    class Counting(Policy):
        def plan(self, step):
            self.counters["plans"] += 1
            super().plan(step)
            if steps != 1:
                step.hold(steps)

    assert replay([(0, 16, 20)], pool(policy=Counting)).counters == {"plans": plans}


def test_a_plan_may_decode_some_sequences_and_not_others():
    class Alternate(Policy):
        def plan(self, step):
            step.admit_in_order()
            if not step.prefilling:
                step.run(min(step.running, key=lambda seq: seq.generated))

    result = replay([(0, 16, 3)] * 2, pool(policy=Alternate))
    assert (ms(result.requests["finish_s"]), result.summary.mean_itl_ms) == ([40, 50], (10 + 20 + 20 + 20) / 4)


def test_the_victim_hook_and_a_resort():
    class Oldest(Policy):
        def victim(self, step):
            return next(iter(step.running))

    class Reverse(Policy):
        sign = 1

        def order(self, seq):
            return self.sign * seq.id

        def plan(self, step):
            super().plan(step)
            self.sign = -1
            step.resort()

    assert replay([(0, 16, 30)] * 2, pool(policy=Oldest, num_blocks=4)).requests["preemptions"].to_list() == [1, 0]
    assert ms(replay([(0, 16, 1)] * 3, pool(policy=Reverse, max_num_seqs=1)).requests["scheduled_s"]) == [0, 20, 10]


def admit_then(action):
    def plan(self, step):
        step.admit_in_order()
        action(step, next(iter(step.running)))

    return {"plan": plan}


@pytest.mark.parametrize(
    ("methods", "rule"),
    [
        (
            {"plan": lambda self, step: step.admit(step.waiting.head(), 40)},
            r"40 tokens passes max_num_batched_tokens \(32\)",
        ),
        ({"plan": lambda self, step: step.admit(step.waiting.head(), 2.5)}, "whole number from 1 to 40"),
        ({"plan": lambda self, step: step.run(step.waiting.head())}, "is not running"),
        ({"plan": lambda self, step: None}, "stalled with 2 waiting"),
        ({"plan": lambda self, step: step.wake_at(step.now_s + 1)}, "keeps asking for wake-ups"),
        ({"plan": lambda self, step: step.wake_at(0)}, "not in the future"),
        (admit_then(lambda step, seq: step.run(seq)), "scheduled twice"),
        (admit_then(lambda step, seq: step.preempt(seq)), "keeps preempting"),
        ({"plan": lambda self, step: (setattr(step, "tokens_left", 99), step.admit_in_order())}, "64 tokens passes"),
        ({"start": lambda self: self.counters.update({"name": [1]})}, "counter 'name' is not a number"),
        ({"order": lambda self, seq: None}, "cannot be sorted"),
        ({"order": lambda self, seq: [1, "a"][seq.id]}, "cannot be sorted"),
        ({"order": lambda self, seq: self.output_tokens(seq)}, "without declaring `oracle = True`"),
        ({"admit": lambda self, seq, step: None}, "admit.. must return True or False"),
        ({"reserve": lambda self, seq: 1.5}, "reserve.. must return a whole number"),
    ],
)
def test_a_broken_rule_names_the_policy_the_time_and_the_rule(methods, rule):
    with pytest.raises(PolicyError, match=rf"Faulty, at [\d.]+ s: .*{rule}"):
        replay([(0, 40, 5)] * 2, pool(policy=type("Faulty", (Policy,), methods), max_num_batched_tokens=32))


def test_an_objects_own_settings_are_used_and_never_lost_in_silence(tmp_path):
    gate = Gate()
    gate.options = Gate.Options(opens_s=2)
    result = replay([(0, 16, 1)], pool(policy=gate))
    save_result(result, tmp_path)
    assert ms(result.requests["scheduled_s"]) == [2000]
    with pytest.raises(ScenarioError, match="cannot be made again from a file"):
        simulate(load_scenario(tmp_path / "scenario.yaml"))


def test_a_router_must_pick_a_replica():
    class ByNumber(Router):
        def route(self, seq, replicas):
            return 0

    with pytest.raises(PolicyError, match=r"ByNumber, at 0\.000000 s: route\(\) gave 0"):
        replay([(0, 16, 1)], router=ByNumber)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": Gate, "options": {"open_s": 1}}, "options.open_s: unknown key; did you mean opens_s"),
        ({"policy": Gate, "options": {"opens_s": "soon"}}, "options.opens_s: input should be a valid number"),
        ({"policy": f"{__file__}:Gat"}, "has no class Gat; it has Gate"),
        ({"policy": type("Slip", (Policy,), {"admit": lambda self, seq: True})}, r"define admit\(self, seq, step\)"),
        ({"policy": type("Clash", (Policy,), {"cost": lambda self: 1})}, "defines cost, which the engine sets"),
        ({"policy": "nowhere.py:A"}, "there is no file"),
        ({"policy": "nowhere:A"}, "there is no module nowhere"),
        ({"policy": "json:JSONDecoder"}, "derive it from servesim.Policy"),
    ],
)
def test_a_policy_that_cannot_be_made_says_why(settings, message):
    with pytest.raises(ScenarioError, match=message):
        replay([(0, 16, 1)], pool(**settings))


def test_an_exception_shows_the_users_own_traceback(cli):
    Path("mine.py").write_text(
        "from servesim import Policy\nclass Mine(Policy):\n    def order(self, seq):\n        return int('x')\n"
    )
    done = cli(RUN, "--policy=mine.py:Mine")
    assert (done.code, done.err.count("File ")) == (1, 1)
    assert 'mine.py", line 4, in order' in done.err
    assert done.err.splitlines()[-1].startswith("ValueError")


def test_prints_stay_out_of_the_json_and_counters_reach_it(cli):
    Path("mine.py").write_text(
        "from servesim import Router\nclass Last(Router):\n    def route(self, seq, replicas):\n"
        "        print(seq)\n        self.counters['routed'] += 1\n        return replicas[-1]\n"
    )
    assert json.loads(cli(RUN, "--router=mine.py:Last", "--json", "--out=a").out)["counter_routed"] == 20
    assert json.loads(cli("run a/scenario.yaml --json").out)["counter_routed"] == 20


def test_a_hook_may_name_a_type_that_is_not_imported(cli):
    Path("mine.py").write_text(
        "from servesim import Policy\nclass Mine(Policy):\n    def order(self, seq: Sequence):\n        return 0\n"
    )
    assert json.loads(cli(RUN, "--policy=mine.py:Mine", "--json").out)["completed"] == 20
