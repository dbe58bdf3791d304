"""Calibrates on a made-up server, which is the simulator with constants that the fit is not told."""

import json
from dataclasses import replace

import pytest

from hardware import fitted
from servesim import BenchmarkPoint, Measurement, ScenarioError, calibrate, load_scenario, read_benchmark, simulate
from sim.calibration.results.point import Load
from sim.calibration.sensitivity import sensitivity

SERVER = {"model": "llama-3.1-8b", "pools.*.gpu": "h100-sxm"}
SPECULATION = {"pools.*.speculative": {"num_speculative_tokens": 3, "acceptance_rate": 0.7}}
HEADER = "concurrency,num_requests,input_tokens,output_tokens,mean_tpot_ms,mean_ttft_ms"


def slower(name, factor):
    return {name: fitted()["constants"][name] * factor}


def truth(constants=None, server=SERVER, **workload):
    constants = constants or slower("weight_bandwidth", 0.85) | slower("flops_16", 0.85)
    return simulate(load_scenario(None, server | {"workload": workload, "pools.*.cost.constants": constants}))


def table(path, factor=1, server=SERVER):
    rows = [HEADER]
    for count in (1, 8, 32):
        summary = truth(
            None, server, concurrency=count, num_requests=2 * count, input_tokens=512, output_tokens=64
        ).summary
        rows.append(f"{count},{2 * count},512,64,{summary.mean_tpot_ms * factor},{summary.mean_ttft_ms * factor}")
    path.write_text("\n".join(rows))
    return path


@pytest.fixture(scope="module")
def points(tmp_path_factory):
    return read_benchmark(table(tmp_path_factory.mktemp("results") / "points.csv"))


def test_three_points_predict_another_load(points):
    ticks = []
    report = calibrate(None, points, overrides=SERVER, progress=lambda *tick: ticks.append(tick))
    assert (report.hold_out, report.warnings, report.unused) == ("leave_one_out", [], [])
    assert report.median_errors["tpot"].after < 0.03 < 0.08 < report.median_errors["tpot"].before
    other = {"rate": 5, "num_requests": 50, "input_tokens": 900, "output_tokens": 200}
    predicted = truth(report.calibration.constants, **other).summary
    assert predicted.mean_tpot_ms == pytest.approx(truth(**other).summary.mean_tpot_ms, rel=0.03)
    assert [done for done, _ in ticks] == list(range(1, ticks[-1][1] + 1))


def test_an_earlier_calibration_is_refitted_in_its_own_constant_for_8_bit_kv(tmp_path):
    server, load = SERVER | {"kv_dtype": "fp8"}, {"concurrency": 48, "num_requests": 48}
    load |= {"input_tokens": 8000, "output_tokens": 2000}
    tpot_ms = truth({"kv_8bit_bandwidth": 0.9}, server, **load).summary.mean_tpot_ms
    old = server | {"pools.*.cost.constants": {"kv_8bit_bandwidth": 0.7}}
    (tmp_path / "points.csv").write_text(f"{HEADER}\n48,48,8000,2000,{tpot_ms},")
    constants = calibrate(None, read_benchmark(tmp_path / "points.csv"), overrides=old).calibration.constants
    assert (constants["kv_8bit_bandwidth"], constants["kv_unpack_flops"]) == (pytest.approx(0.9, abs=0.08), 0)


@pytest.mark.parametrize(
    "feature",
    [
        {"pools.*.cost.extra_step_ms": 5},
        SPECULATION,
        {"pools.*.kv_cache": {"num_blocks": 600, "offload": {"cpu_gb": 50, "gb_per_s": 2, "preemption": "swap"}}},
        {"network_rtt_ms": 80, "admission.max_queued": 100, "client.timeout_s": 100},
    ],
)
def test_the_fit_counts_the_features_of_the_scenario(tmp_path, feature):
    server = SERVER | feature
    report = calibrate(None, table(tmp_path / "points.csv", server=server), overrides=server, hold_out=False)
    other = {"concurrency": 4, "num_requests": 12, "input_tokens": 900, "output_tokens": 200}
    for deployed in (server, SERVER):
        predicted, measured = (truth(c, deployed, **other).summary for c in (report.calibration.constants, None))
        assert predicted.mean_tpot_ms == pytest.approx(measured.mean_tpot_ms, rel=0.03)


@pytest.mark.parametrize(("speculates", "reason"), [(False, "ran with spec"), (True, "ran without spec")])
def test_speculation_must_be_in_both_the_results_and_the_scenario(points, speculates, reason):
    given = [replace(points[0], name=str(flag), speculated=flag) for flag in (speculates, not speculates)]
    report = calibrate(None, given, overrides=SERVER | (SPECULATION if speculates else {}))
    assert [point.name for point in report.points] == [str(speculates)]
    assert reason in report.unused[0]


def test_a_ttft_that_no_constant_explains_hardly_bends_tpot(points):
    early = [replace(p, figures={**p.figures, "mean_ttft_ms": p.figures["mean_ttft_ms"] / 2}) for p in points]
    constants = calibrate(None, early, overrides=SERVER, hold_out=False).calibration.constants
    other = {"concurrency": 16, "num_requests": 32, "input_tokens": 2000, "output_tokens": 64}
    predicted, measured = (truth(c, **other).summary.mean_tpot_ms for c in (constants, None))
    assert predicted == pytest.approx(measured, rel=0.04)


def test_prompts_of_one_length_are_pointed_out(points):
    def is_noted(length):
        given = [points[0], replace(points[0], lengths={"input_tokens": length, "output_tokens": 9})]
        return any("another length" in note for note in calibrate(None, given, overrides=SERVER, hold_out=False).notes)

    assert is_noted(600)
    assert not is_noted(2000)


def test_a_left_out_load_has_no_say_in_its_prediction(points):
    def predicted(factor):
        repeats = [replace(points[1], figures={"mean_tpot_ms": factor * ms}) for ms in (9, 9.1)]
        return calibrate(None, [points[0], *repeats], overrides=SERVER).points[1].figures["tpot"].after

    assert predicted(1) == predicted(1.2)


def test_a_run_is_checked_on_its_second_half(tmp_path):
    requests = truth(rate=20, num_requests=60, input_tokens=700, output_tokens=80).requests
    requests.write_csv(tmp_path / "run.csv")
    report = calibrate(None, tmp_path / "run.csv", overrides=SERVER)
    latency, later = report.points[0].figures["e2el"], requests[30:]
    assert report.hold_out == "second_half"
    assert latency.measured == pytest.approx(1e3 * (later["finish_s"] - later["arrival_s"]).mean())
    assert latency.after == pytest.approx(latency.measured, rel=0.03)


def test_only_constants_of_this_deployment_move(points):
    moe = {"model": "qwen3-30b-a3b", "weight_dtype": "fp8", "pools.*.tp": 2, "pools.*.engine": "sglang"}
    dense, sparse = (calibrate(None, points[2], overrides=SERVER | more) for more in ({}, moe))
    special = {"expert_bandwidth", "link_bandwidth", "sglang_prefill_launch_us"}
    assert special <= set(sparse.fitted)
    assert not (special | {"flops_8", "pcie_bandwidth"}) & set(dense.fitted)
    assert {n for n, value in dense.calibration.constants.items() if value != fitted()["constants"][n]} <= {
        *dense.fitted
    }


@pytest.mark.parametrize(("factor", "warning"), [(3, "another model or GPU"), (0.7, "end of its physical range")])
def test_results_of_another_server_are_doubted(tmp_path, factor, warning):
    report = calibrate(None, table(tmp_path / "odd.csv", factor=factor), overrides=SERVER, hold_out=False)
    assert any(warning in text for text in report.warnings)


@pytest.mark.parametrize(
    ("server", "doubted"),
    [
        ({"model": "/models/Meta-Llama-3.1-8B-Instruct", "gpu": "NVIDIA H100 80GB HBM3", "tp": "1"}, False),
        ({"model": "my-alias"}, False),
        ({"model": "meta-llama/Llama-3.3-70B"}, True),
        ({"model": "Qwen/Qwen3-8B"}, True),
        ({"gpu": "NVIDIA H200"}, True),
        ({"gpu": "h100-pcie"}, True),
        ({"tp": "8"}, True),
    ],
)
def test_names_in_the_results_are_checked(points, server, doubted):
    assert bool(calibrate(None, replace(points[0], server=server), overrides=SERVER).warnings) == doubted


def test_sglangs_options_are_checked(points):
    point = replace(points[0], server={"scheduler_recv_interval": "30", "mixed_chunk": "False"})
    warnings = calibrate(None, point, overrides=SERVER | {"pools.*.engine": "sglang"}).warnings
    assert [text for text in warnings if "results name" in text] == [
        "The results name scheduler_recv_interval 30, but the scenario has 1"
    ]


def summary_file(path, **workload):
    """What vLLM's benchmark would save of a server that the default constants describe exactly."""
    summary = truth(fitted()["constants"], **workload).summary
    fields = "completed total_input_tokens total_output_tokens mean_ttft_ms mean_tpot_ms mean_itl_ms output_throughput"
    path.write_text(json.dumps({"max_concurrency": 64} | {field: getattr(summary, field) for field in fields.split()}))
    return path


@pytest.mark.parametrize("sigma", [0.1, 1])
@pytest.mark.parametrize("is_told", [False, True])
def test_a_summary_of_varied_lengths_leaves_a_true_model_alone(tmp_path, sigma, is_told):
    lengths = {"input_tokens": 1500, "output_tokens": {"dist": "lognormal", "mean": 100, "sigma": sigma}}
    path = summary_file(tmp_path / "r.json", concurrency=64, num_requests=400, **lengths)
    told = {"workload.input_tokens": 1200, "workload.output_tokens": lengths["output_tokens"]} if is_told else {}
    report = calibrate(None, path, overrides=SERVER | told, hold_out=False)
    assert report.median_errors["tpot"].before < 0.06
    assert any("spread is a guess" in note for note in report.notes) != is_told


def test_a_scenario_of_other_traffic_does_not_lend_its_spread(tmp_path):
    outputs = {"dist": "uniform", "min": 80, "max": 100}
    path = summary_file(tmp_path / "r.json", concurrency=64, num_requests=200, input_tokens=1000, output_tokens=outputs)
    chat = {"workload.input_tokens": 1000, "workload.output_tokens": {"dist": "exponential", "mean": 90}}
    assert calibrate(None, path, overrides=SERVER | chat, hold_out=False).median_errors["tpot"].before < 0.02


def test_shared_prefixes_are_not_taken_for_a_faster_gpu(tmp_path):
    workload = {"system_prompt_tokens": 2000, "input_tokens": 200, "output_tokens": 50}
    (point,) = read_benchmark(summary_file(tmp_path / "r.json", concurrency=64, num_requests=128, **workload))
    point = replace(point, shares_prefixes=True)
    with pytest.raises(ScenarioError, match="share prefixes"):
        calibrate(None, point, overrides=SERVER)
    told = calibrate(None, point, overrides=SERVER | {f"workload.{key}": value for key, value in workload.items()})
    assert told.median_errors["tpot"].before < 0.001
    assert not calibrate(None, point, overrides=SERVER | {"pools.*.kv_cache.prefix_caching": False}).unused


def test_slower_attention_is_found_from_long_prompts():
    def point(prompt):
        load = {"concurrency": 1, "num_requests": 1, "input_tokens": prompt, "output_tokens": 2}
        ttft_ms = truth(slower("attention_flops", 0.5), **load).summary.mean_ttft_ms
        lengths = {"input_tokens": prompt, "output_tokens": 2}
        return BenchmarkPoint(str(prompt), {"mean_ttft_ms": ttft_ms}, Load(1), 1, lengths)

    errors = calibrate(None, map(point, (1000, 8000, 32000, 64000)), overrides=SERVER).median_errors["ttft"]
    assert errors.after < 0.1 < 0.15 < errors.before


def test_one_large_miss_is_pointed_out(points):
    odd = replace(points[2], figures=points[2].figures | {"mean_ttft_ms": points[2].figures["mean_ttft_ms"] / 3})
    (warning,) = calibrate(None, [*points[:2], odd], overrides=SERVER, hold_out=False).warnings
    assert "in TTFT at 32 users" in warning


def test_no_point_is_dropped_silently(points):
    too_long = replace(points[0], name="long", lengths={"input_tokens": 4000, "output_tokens": 64})
    given = [points[0], points[0], too_long, replace(points[1], figures={}), replace(points[2], unusable="it failed")]
    report = calibrate(None, given, overrides=SERVER | {"max_model_len": 2048})
    for reason, text in zip(("a copy", "max_model_len", "no measured figure", "it failed"), report.unused, strict=True):
        assert reason in text
    assert report.hold_out == "none"


@pytest.mark.parametrize(
    ("missing", "workload", "message"),
    [
        ("lengths", {"workload.input_tokens": 512, "workload.output_tokens": 64}, "line 3: no lengths"),
        ("load", {"workload.concurrency": 8}, "line 3: no load"),
    ],
)
def test_the_scenario_fills_in_what_results_leave_out(points, missing, workload, message):
    bare = replace(points[1], **{missing: None})
    with pytest.raises(ScenarioError, match=message):
        calibrate(None, bare, overrides=SERVER)
    assert (
        calibrate(None, bare, overrides=SERVER | workload).points == calibrate(None, points[1], overrides=SERVER).points
    )


@pytest.mark.parametrize(
    ("workload", "count"),
    [
        ({"num_requests": 48}, 48),
        ({"concurrency": 2, "num_requests": 6}, 24),
        ({"rate": 2, "num_requests": 6}, 80),
    ],
)
def test_a_count_for_another_load_is_not_taken_as_it_stands(points, workload, count):
    server = SERVER | {f"workload.{key}": value for key, value in workload.items()}
    bare = BenchmarkPoint("8 users", points[1].figures, points[1].load, lengths={"input_tokens": 9, "output_tokens": 9})
    guessed, told = (calibrate(None, replace(bare, num_requests=n), overrides=server) for n in (None, count))
    assert guessed.points == told.points
    assert any("no num_requests" in note for note in guessed.notes)


@pytest.mark.parametrize("replicas", [1, 4])
def test_the_fit_knows_that_prefills_stall_sglangs_decodes(replicas):
    lengths = {"input_tokens": {"dist": "uniform", "min": 3000, "max": 5000}, "output_tokens": 50}
    workload = {"concurrency": 16 * replicas, "num_requests": 64 * replicas, **lengths}
    server = SERVER | {"pools.*.engine": "sglang", "pools.*.replicas": replicas}
    scenario, trial = load_scenario(None, server | {"workload": workload}), slower("flops_16", 0.7)
    run = sensitivity(Measurement("stalled", scenario, {}), {})
    foreseen = run.predict(lambda deployment: deployment.priced(fitted()["constants"] | trial))["mean_tpot_ms"]
    assert foreseen == pytest.approx(truth(trial, server, **workload).summary.mean_tpot_ms, rel=0.03)
    assert foreseen > 1.15 * run.summary.mean_tpot_ms


def test_refusals(points):
    with pytest.raises(ScenarioError, match="only a roofline"):
        calibrate(None, points, overrides=SERVER | {"pools.*.cost.kind": "ideal"})
    for key, feature in {"failures": {"mtbf_s": 60}, "autoscale": {"max_replicas": 2, "target": 4}}.items():
        with pytest.raises(ScenarioError, match=f"no {key}"):
            calibrate(None, points, overrides=SERVER | {f"pools.*.{key}": feature})
    with pytest.raises(ScenarioError, match="one deployment"):
        calibrate(None, [replace(p, server={"tp": str(tp)}) for tp, p in enumerate(points, 1)], overrides=SERVER)
    with pytest.raises(ScenarioError, match="no result to calibrate on"):
        calibrate(None, [], overrides=SERVER)


def test_a_real_run_is_within_three_percent_after_its_first_half(shared):
    (run,) = read_benchmark(shared / "measured/runs/rtx-pro-6000_llama-3.1-8b.jsonl")
    pool = {"gpu": "rtx-pro-6000", "scheduler": {"max_num_seqs": 128, "max_num_batched_tokens": 2048}}
    scenario = load_scenario(None, {"model": "llama-3.1-8b", "pools.main": pool, "workload.trace": run.trace})
    constants = calibrate(scenario, run.halves()[0], hold_out=False).calibration.constants
    summary = simulate(scenario.with_overrides({"pools.*.cost.constants": constants})).summary
    assert (summary.mean_tpot_ms, summary.mean_e2el_ms) == pytest.approx((32.458, 28200.7), rel=0.03)
