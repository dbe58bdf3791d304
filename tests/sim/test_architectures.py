"""Windows, fixed states and data-parallel ranks, as the engine sees them."""

import pytest

from servesim import check_policy, inspect_scenario, simulate
from sim.scenario.deployment import deploy
from sim.studies import checker
from sim.studies.planning.space import Space
from tests.helpers import ALL_WINDOWS, ONE_REQUEST, STATE, WINDOWS, disaggregated, ms, pool, replay, scenario


def test_windowed_layers_stop_taking_blocks(model):
    # Past two blocks, only one layer in four grows.
    blocks = replay([(0, 16, 146)], model=model(WINDOWS)).steps["blocks_used"].to_list()
    assert [blocks[step] for step in (0, 1, 17, 80, 81, 144)] == [1, 2, 3, 3, 4, 4]
    assert replay([(0, 160, 1)], pool(num_blocks=4), model=model(WINDOWS)).summary.completed == 1
    assert replay([(0, 161, 1)], pool(num_blocks=4), model=model(WINDOWS)).summary.failed == 1


def test_windowed_layers_stop_reading(model):
    gpu = {"memory_gb": 80, "memory_bandwidth_gb_s": 1, "bf16_dense_tflops": 1000}
    steps = replay([(0, 16, 100)], pool(cost={"kind": "ideal"}) | {"gpu": gpu}, model=model(WINDOWS)).steps
    growth_ns = ((steps["end_s"] - steps["start_s"]).diff() * 1e9).round(3)
    assert (growth_ns[5], growth_ns[50]) == (4 * 128, 128)


def test_a_fixed_state_limits_the_batch(model):
    result = replay([(0, 8, 2)] * 5, pool(num_blocks=10), model=model(STATE))
    assert result.steps.select("sequences", "blocks_used").row(0) == (4, 10)


def test_each_drafted_token_takes_a_state_of_its_own(model):
    # A block and three states of 1.5.
    main = pool(num_blocks=12) | {"speculative": {"num_speculative_tokens": 2, "acceptance_rate": 0.5, "draft": "free"}}
    assert replay([(0, 8, 2)] * 5, main, model=model(STATE)).steps.select("sequences", "blocks_used").row(0) == (2, 11)


@pytest.mark.parametrize(
    ("prefix_caching", "asked", "seqs"), [(True, None, 6), (False, None, 30), (True, 50, 6), (False, 50, 50)]
)
def test_sglang_keeps_states_in_float32_and_runs_as_many_as_its_share_holds(model, prefix_caching, asked, seqs):
    # Of 191 blocks, 90 go to states of 3.
    main = pool(num_blocks=191, prefix_caching=prefix_caching, max_num_seqs=asked) | {"engine": "sglang"}
    assert replay([(0, 8, 2)], main, model=model(STATE)).pools[0].limits.max_num_seqs == seqs


def test_a_transfer_carries_only_what_is_kept(model):
    settings = disaggregated() | {"kv_transfer": {"gb_per_s": 128e-6, "latency_ms": 0}}
    assert ms(replay([(0, 100, 1)], model=model(WINDOWS), **settings).requests["finish_s"]) == [10 + 100 + 3 * 16 + 10]


def test_each_data_parallel_rank_has_the_limits_and_a_prompt_stays_on_one():
    main = pool(max_num_seqs=2, max_num_batched_tokens=32) | {"dp": 2}
    assert replay([(0, 1, 1)] * 5, main, model="qwen3-30b-a3b").steps["sequences"].to_list() == [4, 1]
    assert replay([(0, 70, 1)], main, model="qwen3-30b-a3b").steps["tokens"].to_list() == [32, 32, 6]


@pytest.mark.parametrize("policy", ["continuous", "static", "orca", "sglang", "trtllm"])
@pytest.mark.parametrize("fields", [WINDOWS, ALL_WINDOWS, STATE, {"num_experts": 4, "num_experts_per_tok": 2}])
def test_the_invariants_hold_for_every_architecture(model, monkeypatch, fields, policy):
    dense = checker.awkward_scenario

    def awkward(*arguments, **keywords):
        data = dense(*arguments, **keywords) | {"model": model(fields)}
        for settings in data["pools"].values():
            settings |= {"dp": 2, "pp": 2} if "num_experts" in fields else {}
        return data

    monkeypatch.setattr(checker, "awkward_scenario", awkward)
    assert check_policy(policy, order="priority", router="prefix_aware", cases=10, seed=500) > 50


@pytest.mark.parametrize(("engine", "blocks"), [("vllm", 4), ("sglang", 10)])
def test_windows_free_no_blocks_on_sglang(model, engine, blocks):
    assert replay([(0, 160, 1)], pool() | {"engine": engine}, model=model(WINDOWS)).steps["blocks_used"][0] == blocks


@pytest.mark.parametrize(
    ("gpu", "engine", "dtype", "seqs"),
    [("l40s", "sglang", "bf16", 2048), ("h200", "sglang", "mxfp4", 2048), ("l40s", "vllm", "mxfp4", 256)],
)
def test_sglang_expands_mxfp4_on_older_gpus_and_has_its_own_batch_limit(gpu, engine, dtype, seqs):
    (deployed,) = deploy(scenario(ONE_REQUEST, {"gpu": gpu, "engine": engine}, model="gpt-oss-20b"))
    assert (deployed.shard.expert_dtype, deployed.limits.max_num_seqs) == (dtype, seqs)


def test_inspect_counts_the_sequences_that_fit(model):
    # 64 and 256 blocks of tokens, and a state of 1.5.
    inspected = inspect_scenario(scenario(ONE_REQUEST, pool(num_blocks=1024), model=model(STATE)))
    assert inspected.pools["main"].sequences_that_fit == {1024: 15, 4096: 3}


def test_a_tp_that_engines_refuse_is_noted_and_never_suggested():
    def sizes(vary):
        space = Space(scenario(ONE_REQUEST, {"gpu": "h100-sxm"}, model="phi-4"), None, vary, ["both"])
        return {shape.pool.shard.tp for shape in space.shapes}

    assert (sizes({}), sizes({"pools.*.tp": [4]})) == ({1, 2}, {4})
    assert "refuse tp 4" in simulate(scenario(ONE_REQUEST, pool() | {"tp": 4}, model="phi-4")).notes[0]
    assert inspect_scenario(scenario(ONE_REQUEST, {"gpu": "h200"}, model="glm-4.5")).pools["main"].smallest_tp == 8


def test_tensorrt_llm_takes_its_share_of_what_the_model_leaves():
    def kv_bytes(engine, share):
        main = {"gpu": "h100-sxm", "engine": engine, "kv_cache": {"gpu_memory_utilization": share}}
        (deployed,) = deploy(scenario(ONE_REQUEST, main))
        return deployed.memory.kv_cache

    assert kv_bytes("trtllm", 0.5) == pytest.approx(kv_bytes("vllm", 1) / 2)
    assert kv_bytes("vllm", 0.5) == pytest.approx(kv_bytes("vllm", 1) - 79.14 * 2**30 / 2)


@pytest.mark.parametrize(
    ("gpu", "engine", "policy", "budget"),
    [
        ("a100-sxm-80gb", "trtllm", None, 8192),
        ("b200", "trtllm", "trtllm", 8192),
        ("a100-sxm-80gb", "trtllm", "continuous", 8192),
        ("a100-sxm-80gb", "vllm", "sglang", 2048),
        *(
            (gpu, "sglang", None, n)
            for gpu, n in (("l4", 2048), ("l40s", 4096), ("a100-sxm-80gb", 8192), ("b200", 16384))
        ),
    ],
)
def test_an_engine_has_its_own_token_budget_under_any_policy(gpu, engine, policy, budget):
    main = {"gpu": gpu, "engine": engine, "scheduler": {"policy": policy}}
    (deployed,) = deploy(scenario(ONE_REQUEST, main))
    assert deployed.limits.max_num_batched_tokens == budget


@pytest.mark.parametrize(("engine", "budget"), [("vllm", 4 * 8192), ("sglang", 8192)])
def test_sglangs_ranks_share_one_token_budget(engine, budget):
    main = {"gpu": "h200", "engine": engine, "dp": 4, "ep": 4}
    (deployed,) = deploy(scenario(ONE_REQUEST, main, model="qwen3-30b-a3b"))
    assert deployed.limits.max_num_batched_tokens == budget
