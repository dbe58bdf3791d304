import pytest

from schedulers.buddy import BuddyAllocator
from tests.helpers import ms, pool, replay


def tokens(result):
    return result.steps["tokens"].to_list()


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("continuous", [16, 1 + 31, 1 + 9, 1]),
        ("sarathi", [16, 1 + 31, 1 + 9, 1]),
        ("sglang", [16, 32, 8, 1, 1, 1]),
    ],
)
def test_a_long_prompt_meets_a_decode(policy, expected):
    assert tokens(replay([(0, 16, 4), (10, 40, 1)], pool(policy=policy, max_num_batched_tokens=32))) == expected


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("prefill_first", [16, 20, 20, 1, 1]), ("orca", [16, 1 + 20, 1 + 20]), ("trtllm", [16, 1 + 20, 1 + 20])],
)
def test_whole_prompts_are_not_split(policy, expected):
    requests = [(0, 16, 3), (10, 20, 1), (10, 20, 1)]
    assert tokens(replay(requests, pool(policy=policy, max_num_batched_tokens=32), max_model_len=64)) == expected


def test_sarathi_takes_a_prompts_blocks_at_admission():
    assert replay([(0, 64, 1)], pool(policy="sarathi", max_num_batched_tokens=32)).steps["blocks_used"].to_list() == [
        4,
        4,
    ]


@pytest.mark.parametrize(("reserve", "batch"), [("max", 2), ("pow2", 4), ("oracle", 8)])
def test_orca_reserves_in_powers_of_two(reserve, batch):
    # 256 tokens; 20 + 64 rounded up to 128; 20 + 40 rounded up to 64. The pool holds 560.
    main = pool(policy="orca", num_blocks=35, options={"reserve": reserve})
    result = replay([(0, 20, 40)] * 10, main, max_model_len=256)
    assert (result.steps["sequences"][0], result.summary.preemptions) == (batch, 0)


def test_a_buddy_allocator_fragments_and_merges():
    allocator = BuddyAllocator(12)
    assert [allocator.allocate(2) for _ in range(7)] == [8, 10, 0, 2, 4, 6, None]
    for address in (2, 4, 8):
        allocator.free(address, 2)
    assert allocator.allocate(4) is None
    for address in (0, 6, 10):
        allocator.free(address, 2)
    assert [allocator.allocate(size) for size in (16, 8, 4)] == [None, 0, 8]


def test_tensorrt_llm_never_evicts():
    result = replay([(0, 16, 30)] * 2, pool(num_blocks=4) | {"engine": "trtllm"})
    assert (result.summary.preemptions, ms(result.requests["finish_s"])) == (0, [300, 600])


@pytest.mark.parametrize(
    ("chunked_prefill", "expected"),
    [
        (None, [16, 1 + 31, 1 + 1 + 20, 1 + 20]),
        (True, [16, 1 + 31, 1 + 1 + 20 + 10, 1 + 10]),
        (False, [16, 1, 1, 1, 32, 20, 20]),
    ],
)
def test_tensorrt_llm_with_a_prompt_as_long_as_the_budget(chunked_prefill, expected):
    main = pool(max_num_batched_tokens=32, chunked_prefill=chunked_prefill) | {"engine": "trtllm"}
    assert tokens(replay([(0, 16, 4), (10, 32, 1), (10, 20, 1), (10, 20, 1)], main)) == expected


@pytest.mark.parametrize(
    ("ratio", "limits", "starts_ms"),
    [
        (0, {}, [0, 10, 30]),
        (1, {}, [0, 60, 60]),  # Five steps after the first of them could have started.
        (0.5, {}, [0, 30, 30]),  # 1 + 16 + 16 tokens are half of a step.
        (0.5, {"max_num_seqs": 2}, [0, 60, 120]),  # Only one at a time could start.
        (0.5, {"num_blocks": 4}, [0, 60, 120]),
    ],
)
def test_tensorrt_llm_can_hold_prompts_until_they_fill_a_step(ratio, limits, starts_ms):
    options = {"batch_wait_timeout_iters": 5, "batch_wait_max_tokens_ratio": ratio}
    main = pool(policy="trtllm", options=options, max_num_batched_tokens=64, **limits)
    assert ms(replay([(0, 16, 20), (5, 16, 1), (25, 16, 1)], main).requests["scheduled_s"]) == starts_ms


@pytest.mark.parametrize("mixed_chunk", [False, True])
def test_sglang_can_look_for_requests_less_often(mixed_chunk):
    """After a prompt's step, then after every fourth decode; and at once when it is idle."""
    main = pool(policy="sglang", options={"scheduler_recv_interval": 4, "mixed_chunk": mixed_chunk})
    requests = [(0, 16, 30), (15, 16, 1), (55, 16, 1), (115, 16, 1), (1001, 16, 1)]
    assert ms(replay(requests, main).requests["scheduled_s"]) == [0, 50, 60, 150, 1001]


def test_requests_that_sglang_has_seen_do_not_wait_for_its_next_look():
    main = pool(policy="sglang", options={"scheduler_recv_interval": 30}, max_num_seqs=2)
    assert ms(replay([(0, 16, 50), (0, 16, 3), (0, 16, 1)], main).requests["scheduled_s"]) == [0, 0, 30]


def test_sglang_can_decode_beside_its_chunks():
    mixed = pool(policy="sglang", options={"mixed_chunk": True}, max_num_batched_tokens=32)
    assert tokens(replay([(0, 16, 4), (10, 40, 1)], mixed)) == [16, 1 + 31, 1 + 9, 1]


@pytest.mark.parametrize(("num_blocks", "starts_ms"), [(13, [0, 1000]), (14, [0, 0])])
def test_sglang_admits_on_an_estimate_of_future_use(num_blocks, starts_ms):
    # The first holds 1 block and is expected to add 0.7 x 100 tokens, or 4.4; the second needs 8 for 16 + 100.
    result = replay([(0, 16, 100)] * 2, pool(num_blocks=num_blocks) | {"engine": "sglang"})
    assert ms(result.requests["scheduled_s"]) == starts_ms


def served_order(requests, order, **top):
    table = replay(requests, pool(order=order, max_num_seqs=1), **top).requests
    return table.sort("scheduled_s")["id"].to_list()


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("fcfs", [0, 1, 2]),
        ("priority", [2, 0, 1]),
        ("shortest_prompt", [1, 2, 0]),
        ({"policy": "shortest_output", "options": {"error": 0}}, [1, 0, 2]),
    ],
)
def test_queue_orders(order, expected):
    assert served_order([(0, 30, 5), (0, 10, 2), (0, 20, 9, {"priority": -1})], order) == expected


def test_a_worse_predictor_gains_less():
    requests = [(0, 16, 1 + n * 37 % 100) for n in range(200)]
    waits = [
        replay(
            requests, pool(order={"policy": "shortest_output", "options": {"error": e}}, max_num_seqs=1)
        ).summary.mean_queue_ms
        for e in (0, 0.5, 5)
    ]
    assert waits[0] < waits[1] < waits[2]


@pytest.mark.parametrize(("tpot_ms", "third_starts_ms"), [(10, 300), (500, 180)])
def test_a_preempted_request_is_due_by_its_next_token(tpot_ms, third_starts_ms):
    # The second is preempted at 170 ms. The third is due at 1,100 ms, and the second at 10 + 17 x TPOT.
    main = pool(order="deadline", num_blocks=4, max_num_seqs=2)
    result = replay([(0, 16, 30), (0, 16, 30), (100, 16, 1)], main, slo={"ttft_ms": 1000, "tpot_ms": tpot_ms})
    assert ms(result.requests["scheduled_s"])[2] == third_starts_ms


@pytest.mark.parametrize("max_num_seqs", [1, 8])
def test_tenants_get_equal_tokens_whatever_their_requests(max_num_seqs):
    requests = [(0, 10, 190, {"tenant": "a"})] * 200 + [(0, 45, 5, {"tenant": "b"})] * 800
    table = replay(requests, pool(order="fair", max_num_seqs=max_num_seqs)).requests
    early = table.filter(table["finish_s"] < table["finish_s"].median())
    assert (early["tenant"] == "b").sum() / (early["tenant"] == "a").sum() == pytest.approx(4, rel=0.1)


def test_an_idle_tenant_saves_no_credit():
    requests = [(0, 16, 1, {"tenant": "a"})] * 20 + [(100, 16, 1, {"tenant": "b"})] * 3
    assert served_order(requests, "fair")[10:16] == [10, 20, 11, 21, 12, 22]
