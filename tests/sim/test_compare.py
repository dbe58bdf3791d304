import numpy as np
import pytest
from scipy import stats

from servesim import ScenarioError, compare, variants
from tests.helpers import pool, scenario

WORKLOAD = {
    "rate": 6,
    "num_requests": 400,
    "input_tokens": 16,
    "output_tokens": {"dist": "uniform", "min": 1, "max": 19},
}


def test_the_interval_over_seeds_is_a_paired_t_interval():
    comparison = compare(variants(scenario(WORKLOAD), {"pools.main.scheduler.max_num_seqs": [1, 2]}), seeds=6)
    one, two = ([run.mean_ttft_ms for run in runs] for runs in comparison.summaries.values())
    row = comparison.row("mean_ttft_ms", "max_num_seqs=2")
    assert (row.ci_low, row.ci_high) == pytest.approx(stats.ttest_rel(two, one).confidence_interval(0.95))
    assert (comparison.method, row.verdict) == ("seeds", "lower")
    assert comparison.row("mean_tpot_ms", "max_num_seqs=2").verdict == "identical"


def trace(path, seed, count=600):
    rng = np.random.default_rng(seed)
    rows = zip(rng.exponential(1 / 4, count).cumsum(), rng.integers(2, 20, count), strict=True)
    path.write_text("arrival_s,input_tokens,output_tokens\n" + "".join(f"{t},16,{n}\n" for t, n in rows))
    return {"trace": path}


@pytest.mark.parametrize("metric", ["mean_ttft_ms", "p90_e2el_ms"])
def test_bootstrap_intervals_cover_the_mean_over_many_traces(tmp_path, metric):
    rows = []
    for seed in range(25):
        base = scenario(trace(tmp_path / "t.csv", seed))
        comparison = compare(variants(base, {"pools.main.scheduler.max_num_seqs": [1, 8]}), metrics=[metric])
        rows.append(comparison.rows[1])
    differences = np.array([row.difference for row in rows])
    assert (comparison.method, comparison.samples) == ("block_bootstrap", 20)
    assert sum(row.ci_low <= differences.mean() <= row.ci_high for row in rows) >= 20
    assert np.mean([row.ci_high - row.difference for row in rows]) == pytest.approx(2.09 * differences.std(), rel=0.45)


def test_gaps_and_throughput_get_intervals_on_a_trace(tmp_path):
    base = scenario(trace(tmp_path / "t.csv", 0))
    comparison = compare(
        variants(base, {"pools.main.cost.step_ms": [10, 12]}), metrics=["p99_itl_ms", "output_throughput", "gpu_busy"]
    )
    _, gaps, _, throughput, _, busy = comparison.rows
    assert (gaps.ci_low, gaps.ci_high) == pytest.approx((2, 2))
    assert (throughput.verdict, busy.verdict) == ("within noise", "no interval")


def test_failures_are_always_shown():
    comparison = compare(
        {"large": scenario(WORKLOAD), "small": scenario(WORKLOAD, pool(num_blocks=2))}, metrics=["duration"]
    )
    assert comparison.row("failed", "small").verdict == "higher"


def test_different_requests_are_refused():
    with pytest.raises(ScenarioError, match="different requests"):
        compare(variants(scenario(WORKLOAD), {"workload.rate": [1, 2]}))


def test_twice_the_replicas_on_one_burst_is_not_noise():
    burst = scenario({"arrivals": "all_at_once", "input_tokens": 16, "output_tokens": 50}, pool(max_num_seqs=250))
    row = compare(variants(burst, {"pools.main.replicas": [1, 2]})).row("output_throughput", "replicas=2")
    assert (row.verdict, row.difference) == ("higher", pytest.approx(25_000))


def test_blocks_cover_only_the_measurement_window(tmp_path):
    base = scenario(trace(tmp_path / "t.csv", 0, 5000), measure={"warmup_s": 500, "duration_s": 60})
    comparison = compare(variants(base, {"pools.main.cost.step_ms": [10, 12]}))
    assert (comparison.samples, comparison.row("mean_ttft_ms", "step_ms=12").verdict) == (20, "higher")


@pytest.mark.parametrize(
    ("vary", "metrics", "message"),
    [
        ({"seed": [1, 2]}, [], "same seeds"),
        ({"router": ["random"] * 2}, [], "twice"),
        ({"network_rtt_ms": [0, 1]}, ["counter_x"], "not a result"),
    ],
)
def test_what_would_be_ignored_is_refused(vary, metrics, message):
    with pytest.raises(ScenarioError, match=message):
        compare(variants(scenario(WORKLOAD), vary), metrics=metrics)


def test_the_runs_notes_are_kept_with_their_variants():
    base = scenario(WORKLOAD | {"num_requests": 5}, {"gpu": "h100-sxm"}, max_model_len=200_000)
    comparison = compare(variants(base, {"pools.main.gpu": ["h100-sxm", "l40s"]}), seeds=2)
    assert comparison.notes == [
        "max_model_len is above the model's own 131,072",
        "Not validated against measurements: l40s (in l40s)",
    ]
    assert "(in l40s)" in repr(comparison)
