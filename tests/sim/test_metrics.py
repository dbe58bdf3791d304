import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardware import MODEL_PRESETS
from servesim import load_scenario, simulate
from sim.metrics.gaps import Gaps
from tests.helpers import disaggregated, ms, pool, replay, scenario


@given(st.integers(0, 10**6), st.integers(1, 300))
def test_gap_percentiles_equal_numpys_on_every_gap(seed, rows):
    rng = np.random.default_rng(seed)
    columns = rng.integers(1, 50, rows) * 10**9, rng.choice([0, 1, 977], rows), *rng.integers(1, (200, 4), (rows, 2)).T
    every_gap = np.concatenate(
        [np.repeat(a + b * np.arange(steps), n) for a, b, steps, n in zip(*columns, strict=True)]
    )
    gaps, percents = Gaps(bytearray(Gaps.series(*np.array(columns, float), np.zeros(rows)))), [0, 50, 90, 99.9, 100]
    assert gaps.percentiles(percents) == pytest.approx(np.percentile(every_gap, percents), rel=1e-13)
    assert gaps.mean() == pytest.approx(every_gap.mean())


@pytest.mark.parametrize(("warmup_s", "duration_s"), [(0, None), (0.3137, 0.5), (0.05, 100)])
def test_window_figures_agree_with_the_steps(warmup_s, duration_s):
    cost = {"kind": "linear", "step_ms": 3, "token_ms": 0.1, "context_token_ms": 0.01}
    result = replay(
        [(0, 50, 200), (100, 80, 90)], pool(cost=cost), measure={"warmup_s": warmup_s, "duration_s": duration_s}
    )
    steps = result.steps
    inside = steps.filter((steps["end_s"] > warmup_s) & (steps["end_s"] <= warmup_s + (duration_s or 100)))
    assert result.summary.total_output_tokens == inside["sequences"].sum()
    assert result.summary.mean_batch_size == pytest.approx(inside["sequences"].mean())
    assert result.summary.duration == pytest.approx(min(duration_s or 100, steps["end_s"].max() - warmup_s))


@pytest.mark.parametrize(("users", "step_ms", "tokens_per_s", "dollars"), [(64, 12.75, 5018, 0.44), (1, 10.4, 96, 23)])
def test_the_ceiling_matches_published_arithmetic(users, step_ms, tokens_per_s, dollars):
    settings = {"model": "llama-3.3-70b", "weight_dtype": "fp8", "kv_dtype": "fp8"}
    settings["pools.main"] = {"gpu": "h100-sxm", "tp": 2, "cost": {"kind": "ideal"}}
    settings["workload"] = {"concurrency": users, "num_requests": users, "input_tokens": 1024, "output_tokens": 1024}
    middle_s = users * 0.0366 + 512 * step_ms / 1e3
    summary = simulate(load_scenario(None, settings | {"measure": {"warmup_s": middle_s - 2, "duration_s": 4}})).summary
    assert summary.median_itl_ms == pytest.approx(step_ms, rel=0.01)
    assert summary.output_throughput == pytest.approx(tokens_per_s, rel=0.01)
    assert summary.cost_per_million_output_tokens == pytest.approx(dollars, rel=0.015)
    assert summary.bandwidth_utilization == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("extra_step_ms", [0, 0.1])
@pytest.mark.parametrize("users", [4, 32, 256])
def test_experts_count_as_read_only_where_the_cost_reads_them(users, extra_step_ms):
    settings = {
        "model": "gpt-oss-120b",
        "pools.main": {"gpu": "rtx-pro-6000", "cost": {"extra_step_ms": extra_step_ms}},
    }
    settings["workload"] = {"concurrency": users, "num_requests": users, "input_tokens": 16, "output_tokens": 256}
    assert 0.3 < simulate(load_scenario(None, settings)).summary.bandwidth_utilization < 0.9


def test_rates_and_costs_by_hand():
    main = pool(replicas=2, num_blocks=10) | {"tp": 2, "price_per_gpu_hour": 9}
    summary = replay([(0, 16, 10), (900, 32, 10)], main).summary
    assert (summary.gpus, summary.duration, summary.input_throughput, summary.output_throughput_per_gpu) == (
        4,
        1,
        48,
        5,
    )
    assert summary.cost_per_million_output_tokens == pytest.approx(36 / 3600 / 20 * 1e6)
    assert (summary.gpu_busy, summary.max_kv_usage) == pytest.approx((0.1, 0.3))
    assert summary.e2e_tokens_per_s_per_user == summary.decode_tokens_per_s_per_user == pytest.approx(100)
    assert summary.slo_attainment is summary.request_goodput is None


def test_a_gpu_without_a_price_has_no_cost():
    summary = replay([(0, 16, 10)], pool() | {"gpu": "l40s"}, slo={"limits": {"cost_per_hour": 9}}).summary
    assert (summary.cost_per_million_output_tokens, summary.slo_met) == (None, False)


def test_the_link_is_busy_only_for_its_time_in_the_window():
    summary = replay([(0, 16, 1)], **disaggregated(100), measure={"warmup_s": 0.05, "duration_s": 0.07}).summary
    assert summary.link_busy == pytest.approx(60 / 70)


@pytest.mark.parametrize(
    ("model", "gpu", "unvalidated"), [("llama-3.3-70b", "b200", None), ("opt-13b", "l40s", "opt-13b, l40s")]
)
def test_the_summary_says_what_was_not_validated(model, gpu, unvalidated):
    assert replay([(0, 16, 1)], {"gpu": gpu}, model=model).summary.unvalidated == unvalidated


@pytest.mark.parametrize(("split", "unvalidated"), [({"tp": 8}, None), ({"tp": 8, "pp": 2}, "links between nodes")])
def test_a_replica_that_spans_nodes_is_not_validated(split, unvalidated):
    assert replay([(0, 16, 1)], {"gpu": "h100-sxm", **split}).summary.unvalidated == unvalidated


@pytest.mark.parametrize(
    ("words", "is_foreign"),
    [
        ("bf16 on 16 x h100-sxm with vllm at tp 16", False),
        ("bf16 on 1 x h100-sxm with vllm", False),
        ("bf16 on 1 x h100-sxm with vllm at tp 1", True),
        ("fp8 on 1 x h100-sxm with vllm", True),
        ("bf16 on 1 x h200 with vllm", True),
        ("bf16 on 1 x h100-sxm with sglang", True),
    ],
)
def test_a_note_names_a_calibration_of_another_deployment(words, is_foreign, tmp_path):
    deployment, path = f"llama-3.1-8b in {words}", tmp_path / "fit.json"
    path.write_text(json.dumps({"fitted_to": f"{deployment}; 3 of the points in a.csv", "constants": {}}))
    config = tmp_path / "Meta-Llama-3.1-8B.json"
    config.write_text(json.dumps(MODEL_PRESETS["llama-3.1-8b"]))
    main = {"gpu": "h100-sxm", "tp": 16, "cost": {"calibration": path}}
    notes = replay([(0, 16, 1)], main, model=str(config)).notes
    assert notes[-1].endswith("links between nodes") != ("16 x" in words)
    assert (f"The calibration is of another deployment: {deployment}" in notes) == is_foreign


@pytest.mark.parametrize(("kv_dtype", "notes"), [("bf16", 1), ("fp8", 0)])
def test_a_note_says_when_the_checkpoint_expects_a_narrower_cache(kv_dtype, notes, tmp_path):
    scheme = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}
    (tmp_path / "m.json").write_text(json.dumps(MODEL_PRESETS["llama-3.1-8b"] | {"quantization_config": scheme}))
    result = replay([(0, 16, 1)], model=str(tmp_path / "m.json"), kv_dtype=kv_dtype)
    assert sum("kv_dtype: fp8" in note for note in result.notes) == notes


def test_tenants_are_reported_one_by_one():
    requests = [
        (0, 16, 10, {"tenant": "a"}),
        (0, 16, 10, {"tenant": "b", "slo_e2e_ms": 150}),
        (0, 16, 10, {"tenant": "a"}),
    ]
    result = replay(requests, pool(max_num_seqs=1), slo={"e2e_ms": 250})
    columns = "tenant", "completed", "mean_e2el_ms", "p99_e2el_ms", "slo_attainment"
    assert result.tenants.select(columns).rows() == [("a", 2, 200, pytest.approx(298), 0.5), ("b", 1, 200, 200, 0)]
    assert result.summary.tenant_b_output_throughput == pytest.approx(10 / 0.3)


@pytest.mark.parametrize(("order", "index"), [("fcfs", 0.8), ("fair", 1)])
def test_fairness_is_judged_against_max_min_shares(order, index):
    # Twice what can be served arrives. In arrival order a gets 3 parts of 4, where half is fair: 4 / (2 x 2.5).
    requests = [(5 * n, 16, 1, {"tenant": "aaab"[n % 4]}) for n in range(2000)]
    assert replay(requests, pool(max_num_seqs=1, order=order)).summary.fairness_index == pytest.approx(index, abs=0.01)


def test_the_round_trip_delays_every_token():
    result = replay([(5000, 16, 3)], network_rtt_ms=40)
    assert ms(result.requests.select("arrival_s", "scheduled_s", "first_token_s", "finish_s").row(0)) == [
        5000,
        5020,
        5050,
        5070,
    ]
    assert ms(result.steps["start_s"]) == [5020, 5030, 5040]


def test_max_model_len_rejects_prompts_and_stops_outputs():
    result = replay([(0, 100, 5), (0, 99, 5), (0, 90, 10)], max_model_len=100)
    assert result.requests["generated_tokens"].to_list() == [0, 1, 10]
    assert (result.summary.failed, result.summary.truncated) == (1, 1)


def test_a_closed_loop_outlasts_rejections():
    workload = {"concurrency": 2, "num_requests": 5000, "input_tokens": 100, "output_tokens": 1}
    assert simulate(scenario(workload, max_model_len=50)).summary.failed == 5000


def test_the_worst_window_is_judged():
    requests = [(1000 * n, 16, 50 if 40 <= n < 45 else 5) for n in range(100)]
    assert replay(requests, slo={"e2e_ms": 100}).summary.slo_met
    summary = replay(requests, slo={"e2e_ms": 100, "window_s": 9.5}).summary
    assert (summary.slo_attainment, summary.worst_window_attainment, summary.slo_met) == (0.95, 0.5, False)
    slo = {"limits": {"p90_e2el_ms": 100, "duration": 99}}
    assert replay(requests, slo=slo).summary.slo_missed == "duration"
    assert replay(requests, slo=slo | {"window_s": 9.5}).summary.slo_missed == "p90_e2el_ms, duration"


ROOFLINE = {"cost": {"kind": "roofline"}, "num_blocks": 25_000}


@pytest.mark.parametrize(
    ("limit", "workload", "settings"),
    [
        ("light_load", {"rate": 1}, {}),
        ("memory_bandwidth", {"concurrency": 8}, {}),
        ("compute", {"concurrency": 32, "input_tokens": 4000, "output_tokens": 2}, {}),
        ("communication", {"concurrency": 32, "input_tokens": 4000}, {"main": {"gpu": "l40s", "tp": 8}}),
        ("kv_capacity", {"concurrency": 64}, {"main": pool(**ROOFLINE | {"num_blocks": 500})}),
        ("max_num_seqs", {"concurrency": 64}, {"main": pool(**ROOFLINE, max_num_seqs=8)}),
        ("max_num_batched_tokens", {"concurrency": 64}, {"main": pool(**ROOFLINE, max_num_batched_tokens=32)}),
        ("link", {"rate": 20}, disaggregated(4, prefill=ROOFLINE, decode=ROOFLINE)),
        (
            "front_end",
            {"rate": 40, "system_prompt_tokens": 20_000, "input_tokens": 10, "output_tokens": 1},
            {"main": {"gpu": "h200", "tp": 4}},
        ),
        ("kv_capacity", {"rate": 20}, disaggregated(0.01, prefill=ROOFLINE, decode=ROOFLINE | {"num_blocks": 200})),
    ],
)
def test_the_summary_names_what_limited_the_run(limit, workload, settings):
    workload = {"num_requests": 400, "input_tokens": 512, "output_tokens": 128} | workload
    assert simulate(scenario(workload, **{"main": pool(**ROOFLINE)} | settings)).summary.limited_by == limit


def test_a_transfer_that_starts_to_wait_in_the_middle_of_a_leap_counts_as_short_of_memory():
    # The second needs 7 of the 10 blocks, so it waits for the first's last 50 steps.
    settings = disaggregated(0.01, decode={"num_blocks": 10})
    assert replay([(0, 64, 60), (100, 100, 2)], **settings).summary.limited_by == "kv_capacity"
