"""The readers, against figures worked out by hand or printed in the tools' own files."""

import json
from math import inf

import numpy as np
import pytest

from servesim import ScenarioError, read_benchmark

VLLM = {
    "model_id": "meta-llama/Llama-3.1-8B", "num_prompts": 10, "request_rate": "inf", "burstiness": 1.0,
    "max_concurrency": 4, "completed": 10, "total_input_tokens": 5000, "total_output_tokens": 1010,
    "mean_ttft_ms": 100.0, "mean_tpot_ms": 9.0,
}  # fmt: skip
TABLE = "concurrency,input_tokens,output_tokens,mean_tpot_ms\n8,1024,256,7.5\n"
RUN = "arrival_s,input_tokens,output_tokens,measured_first_token_s,measured_finish_s\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "results"
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return read_benchmark(path)

    return read


@pytest.mark.parametrize(
    ("settings", "load"),
    [
        ({}, (4, None, 1)),
        ({"max_concurrency": None}, (None, None, 1)),
        ({"max_concurrency": None, "request_rate": 2.5, "burstiness": 0.5}, (None, 2.5, 0.5)),
        # A request takes a second, so 1 a second stays under a cap of 4, and 20 a second would not.
        ({"request_rate": 1}, (None, 1, 1)),
        ({"request_rate": 20}, (4, None, 1)),
    ],
)
def test_vllm_loads(read, settings, load):
    (point,) = read(VLLM | settings)
    assert point.load == load
    assert [set(side) for side in point.lengths] == [{500}, {101}]


def test_appended_and_listed_results_are_all_read(read):
    one = json.dumps(VLLM, indent=1)
    assert [len(read(text)) for text in (one + one, f"\ufeff{one}\r\n\r\n{one}", f"[{one},{one}]")] == [2, 2, 2]


def test_a_detailed_result_is_replayed_without_its_failures(read):
    details = {
        "request_rate": 2, "input_lens": [10, 20, *[30] * 9], "output_lens": [3, 0, *[2] * 9], "failed": 1,
        "ttfts": [0.1, 0, *[0.2] * 9], "itls": [[0.01, 0.03], [], *[[0.05]] * 9], "start_times": list(range(50, 61)),
    }  # fmt: skip
    (point,) = read(VLLM | details)
    assert point.lengths.input_tokens.tolist() == [10, *[30] * 9]
    assert point.arrival_s.tolist() == [0, *range(2, 11)]
    assert point.timings.figures(np.arange(2))["mean_tpot_ms"] == pytest.approx((20 + 50) / 2)
    assert "failed" in point.notes[0]


def test_sglang_spreads_lengths_below_the_nominal_one_and_its_concurrency_is_no_setting(read):
    settings = {"dataset_name": "random", "random_range_ratio": 0.0, "total_output_tokens_retokenized": 9}
    measured = {"request_rate": inf, "max_concurrency": None, "concurrency": 7.3, "mean_e2e_latency_ms": 900}
    (point,) = read(VLLM | settings | measured)
    assert sorted(point.lengths.input_tokens) == list(range(50, 1000, 100))
    assert (point.load, point.figures["mean_e2el_ms"]) == ((None, None, 1), 900)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"completed": 0}, "no request completed"),
        ({"completed": 5}, "5 of 10 requests failed"),
        ({"ramp_up_strategy": "linear"}, "rate changed"),
    ],
)
def test_a_point_that_cannot_be_repeated_says_why(read, change, reason):
    assert reason in read(VLLM | change)[0].unusable


def test_a_file_may_say_whether_its_server_speculated(read):
    sglang = [{"server_info": {"tp_size": 1, "speculative_algorithm": name}} for name in ("EAGLE", None)]
    changes = [{"spec_decode_acceptance_length": 2.1}, *sglang, {}]
    assert [point.speculated for point in read([VLLM | change for change in changes])] == [True, True, False, None]


def guidellm(**settings):
    means = {
        "inter_token_latency_ms": 5, "time_per_output_token_ms": 6, "time_to_first_token_ms": 20,
        "request_latency": 0.5, "prompt_token_count": 256, "output_token_count": 97, "requests_per_second": 2,
    }  # fmt: skip
    metrics = {key: {"successful": {"mean": mean}} for key, mean in means.items()}
    metrics |= {"request_concurrency": {"total": {"max": 512}}, "request_totals": {"successful": 30, "incomplete": 4}}
    return {"metrics": metrics, "start_time": 103, "scheduler_state": {"start_time": 100}, **settings}


def test_guidellm_strategies_and_warm_ups(read):
    benchmarks = [
        guidellm(args={"strategy": {"type_": "concurrent", "streams": 4}, "warmup_number": 5}),
        guidellm(config={"strategy": {"type_": "constant", "rate": 2}, "warmup": {"percent": 0.1}}),
        guidellm(args={"strategy": {"type_": "throughput", "max_concurrency": None}}),
    ]
    points = read({"benchmarks": benchmarks})
    assert [point.load for point in points] == [(4, None, 1), (None, 2, inf), (512, None, 1)]
    assert [(p.counted[0], len(p.counted), p.num_requests) for p in points] == [(5, 30, 39), (6, 30, 40), (0, 30, 34)]
    assert points[0].figures == {"mean_itl_ms": 5, "mean_ttft_ms": 20, "mean_e2el_ms": 500}


@pytest.mark.parametrize(
    "config",
    [
        {"loadgen": {"request_rate": 3, "request_rate_mode": "constant", "warmup_request_count": 9}},
        {"phases": [{"name": "warmup", "concurrency": 2}, {"name": "profiling", "type": "constant", "rate": 3}]},
    ],
)
def test_aiperf_units_and_phases(read, config):
    means = {"request_count": 20, "input_sequence_length": 100, "output_sequence_length": 50}
    latencies = {"request_latency": {"unit": "sec", "avg": 1.5}, "inter_token_latency": {"unit": "ms", "avg": 30}}
    (point,) = read({"input_config": config, **latencies, **{key: {"avg": mean} for key, mean in means.items()}})
    assert (point.load, point.num_requests) == ((None, 3, inf), 20)
    assert point.figures == {"mean_tpot_ms": 30, "mean_e2el_ms": 1500}


@pytest.mark.parametrize(
    ("config", "reason", "shares"),
    [
        ({"phases": [{"concurrency": 4, "concurrency_ramp": {"duration": 50}}]}, "ramped up for 50 s", False),
        ({"loadgen": {"request_rate": 4, "request_rate_ramp_duration": 50}}, "ramped", False),
        ({"phases": [{"rate": 4, "rate_ramp": {"duration": 5}}]}, None, False),
        ({"datasets": [{"turns": {"mean": 3}, "turn_delay": {"mean": 3000}}]}, "paused", False),
        ({"input": {"conversation": {"turn": {"mean": 3, "delay": {"mean": 0}}}}}, None, True),
        ({"datasets": [{"prefix_prompts": {"pool_size": 1, "length": 4000}}]}, None, True),
    ],
)
def test_aiperf_loads_that_are_not_plain(read, config, reason, shares):
    means = {"request_count": 20, "input_sequence_length": 100, "output_sequence_length": 50, "benchmark_duration": 100}
    (point,) = read({"input_config": config, **{key: {"avg": mean} for key, mean in means.items()}})
    assert reason in point.unusable if reason else point.unusable is None
    assert point.shares_prefixes == shares


def test_guidellm_loads_that_are_not_plain(read):
    def point(data, ramp_s=0, **more):
        benchmark = guidellm(config={"strategy": {"type_": "synchronous", "rampup_duration": ramp_s}}, duration=60)
        return read({"config": {"spec": {"data": [data]}}, "benchmarks": [benchmark | more]})[0]

    assert "ramped" in point({}, 30).unusable
    assert "paused" in point({"turns": 2, "delay": 3}).unusable
    assert point({"prefix_buckets": [{"prefix_tokens": 500}]}).shares_prefixes
    assert point({}, request_loader={"data": "prompt_tokens=256,prefix_tokens=500"}).shares_prefixes
    assert not point({"turns": 1}, request_loader={"data": "prompt_tokens=256,prefix_tokens=0"}).shares_prefixes


def test_aiperfs_table_points_to_its_json(read):
    with pytest.raises(ScenarioError, match="JSON file beside it"):
        read("Metric,avg,min,max\nRequest Latency (ms),1,1,1\n")


@pytest.mark.parametrize(
    ("settings", "server", "limits"),
    [
        ({"enable_dp_attention": True, "chunked_prefill_size": 1024}, {"tp": "1", "dp": "8"}, (32, 1024)),
        ({"enable_dp_attention": False, "chunked_prefill_size": -1}, {"tp": "8", "dp": "1", "replicas": "8"}, (256,)),
    ],
)
def test_sglangs_settings_are_put_in_our_terms(read, settings, server, limits):
    info = {"tp_size": 8, "dp_size": 8, "max_running_requests": 256, "kv_cache_dtype": "fp8_e4m3", **settings}
    (point,) = read(VLLM | {"server_info": info})
    assert point.server == server | {"engine": "sglang", "kv_dtype": "fp8", "model": VLLM["model_id"]}
    assert tuple(point.scheduler.values()) == limits


def test_a_table_with_the_labels_that_vllm_prints(read):
    header = "input_len,output_len,max_concurrency,Successful requests,Failed requests,Total input tokens,"
    header += "Total generated tokens,Output token throughput (tok/s)\n"
    good, bad = read(header + "1024,256,8,10,0,10000,2000,900\n1024,256,8,5,5,5000,1000,900\n")
    assert ([side.mean() for side in good.lengths], good.figures) == ([1000, 200], {"output_throughput": 900})
    assert bad.unusable == "5 of 10 requests failed"


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "concurrency,ISL,OSL,mean_tpot_ms\n8,1024,256,7.5\n",
        "| concurrency | input_tokens | output_tokens | mean_tpot_ms |\n|--:|--:|--:|--:|\n| 8 | 1,024 | 256 | 7.5 |",
        "concurrency,input_tokens,output_tokens,mean_tpot_ms\r8,1024,256.125,7.500\r",
        "\ufeffMy sweep\r\n\r\nConcurrency;Input Tokens;Output tokens;Mean TPOT (ms)\r\n8;1.024;256;7,5\r\n;;;\r\n",
        'arrivals,concurrency,request_rate,input_tokens,output_tokens,tpot_mean_ms\nclosed,8,,"1,024",256.0,7.5\n',
    ],
)
def test_tables_as_people_save_them(read, text):
    (point,) = read(text)
    assert (point.load.concurrency, point.figures) == (8, {"mean_tpot_ms": 7.5})
    assert point.lengths == {"input_tokens": 1024, "output_tokens": 256}


def test_a_column_in_another_unit_is_named(read):
    assert "ttft_s is not read" in read(TABLE.replace("ms\n", "ms,ttft_s\n"))[0].notes[0]


@pytest.mark.parametrize("column", ["TPOT p50", "median_itl_ms", "median TPOT (s)"])
def test_a_figure_of_decoding_that_cannot_be_read_is_named(read, column):
    (point,) = read(f"concurrency,input_tokens,output_tokens,mean_ttft_ms,{column}\n1,1024,256,42,7.6\n")
    assert point.figures == {"mean_ttft_ms": 42}
    assert "is not read" in point.notes[0]


def test_parallelism_is_read_under_the_engines_names(read):
    (point,) = read("tensor_parallel_size,dp,concurrency,input_tokens,output_tokens,mean_tpot_ms\n2,4,1,9,9,7\n")
    assert point.server == {"tp": "2", "dp": "4"}


def test_a_request_that_failed_late_is_no_measurement(read):
    rows = [f"completed,{second},10,3,{second}.1,{second}.2" for second in range(10)]
    (point,) = read("\n".join([f"status,{RUN}", *rows, "timed_out,10,10,3,15,40"]))
    assert (point.figures["mean_e2el_ms"], point.num_requests) == (pytest.approx(200), 11)
    assert point.notes == ("failed requests are left out (1)",)


def test_a_run_is_put_in_order_of_arrival(read):
    (point,) = read(RUN + "1,10,5,1.5,1.9\n0,10,3,0.1,0.2\n")
    assert point.timings.ttft_ms == pytest.approx([100, 500])
    means = [point.figures[f"mean_{name}_ms"] for name in ("tpot", "itl", "e2el")]
    assert means == pytest.approx([(50 + 100) / 2, 500 / 6, (200 + 900) / 2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no results"),
        (TABLE.replace("7.5", "fast"), "line 2: mean_tpot_ms is 'fast'"),
        (TABLE.replace("7.5", "-7.5"), "0 or more"),
        (TABLE.replace("7.5", "7,5"), "line 2: .* has 5 cells"),
        (TABLE.replace("7.5", '"7,500"'), "line 2: mean_tpot_ms is '7,500'; its mark could be"),
        (TABLE.replace("8,", ","), "line 2: it has no load"),
        (TABLE.replace("8,", "8.5,"), "whole number"),
        (TABLE.replace("output_tokens", "answer"), "output_tokens is missing"),
        (TABLE.replace("mean_tpot_ms", "speed"), "no mean_tpot_ms"),
        (TABLE.replace("concurrency", "mean_tpot_ms"), "more than one column"),
        ("id," + TABLE.replace("8,", "a,8,") + "Total,8,1024,256,7.5", "line 3: id is 'Total'; this row is not"),
        (TABLE.replace("7.5", '"7,5"') + "4,9,9,6.5\n2,9,9,5.5", "line 2: .*another decimal mark"),
        ({"benchmarks": [guidellm(args={"strategy": {"type_": "synchronous"}, "warmup_number": 1e12})]}, "at most 50,"),
        (json.dumps(VLLM)[:-9], "line 1: not valid JSON"),
        (VLLM | {"input_lens": [1, 2], "output_lens": [1]}, "output_lens is"),
        ({"benchmarks": [{}]}, "request_totals.successful is missing"),
        (RUN + "5,10,3,0.1,0.2\n", "not as durations"),
        ("arrival_s,input_tokens,output_tokens\n0,1,1\n", "no measured_first_token_s column"),
    ],
)
def test_bad_files_name_the_cause(read, content, message):
    with pytest.raises(ScenarioError, match=f"results.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("file", "users", "tokens", "field", "value"),
    [
        ("vllm_bench_serve_summary.json", 32, (1023101, 370636), "mean_tpot_ms", 8.5431),
        ("vllm_bench_serve_summary_e2el.json", 100, (409600, 12800), "mean_e2el_ms", 3891.88),
        ("vllm_bench_serve_detailed.json", 1, (204800, 6400), "mean_ttft_ms", 886.366),
        ("sglang_bench_serving.jsonl", 100, (389505, 6108), "mean_e2el_ms", 5730.48),
        ("guidellm_benchmarks.json", 1, (47 * 257.1, 47 * 128), "mean_itl_ms", 4.9416),
        ("aiperf_profile_export.json", 2, (6400, 12798), "mean_tpot_ms", 18.6527),
    ],
)
def test_real_files(shared, file, users, tokens, field, value):
    (point,) = read_benchmark(shared / "bench-results" / file)
    assert point.load.concurrency == users
    assert [side.sum() for side in point.lengths] == pytest.approx(tokens, rel=1e-3)
    assert point.figures[field] == pytest.approx(value, rel=1e-4)
    if point.timings:  # Our definitions, applied to its requests, give the tool's own summary.
        ours = point.timings.figures(np.arange(point.num_requests))
        for name in ("mean_ttft_ms", "mean_tpot_ms", "mean_e2el_ms"):
            assert ours[name] == pytest.approx(point.figures[name], rel=0.01)


def test_every_published_point_is_read(shared):
    points = read_benchmark(shared / "measured/points.csv")
    assert len(points) == 732
    assert all(point.load and point.figures and not point.unusable for point in points)
