import pytest

from servesim import inspect_scenario
from tests.helpers import ONE_REQUEST, ms, pool, replay, scenario

BLOCK_BYTES = 16 * 131_072


def tiered(cpu_blocks, preemption="recompute", **settings):
    """A block takes 2 ms to copy."""
    main = pool(**settings)
    main["kv_cache"]["offload"] = {
        "cpu_gb": cpu_blocks * BLOCK_BYTES / 2**30,
        "gb_per_s": BLOCK_BYTES / 2e6,
        "preemption": preemption,
    }
    return main


def chat(at_ms, *ids):
    return at_ms, 16 * len(ids) + 1, 1, {"hash_ids": list(ids)}


# The second prompt leaves the GPU one block of the first, which then comes again.
RETURNING = [chat(0, 1, 2, 3, 4), chat(100, 5, 6, 7, 8), chat(200, 1, 2, 3, 4)]


@pytest.mark.parametrize(("cpu_blocks", "loaded"), [(8, 3), (7, 2), (4, 0)])
def test_the_cpu_keeps_what_the_gpu_evicted_as_far_as_it_has_room(cpu_blocks, loaded):
    result = replay(RETURNING, tiered(cpu_blocks, num_blocks=6, prefix_caching=True))
    assert result.requests["cached_tokens"].to_list() == [0, 0, 16 + 16 * loaded]
    assert result.requests["cpu_cached_tokens"].to_list() == [0, 0, 16 * loaded]
    assert ms(result.requests["first_token_s"]) == [10, 110, 210 + 2 * loaded]
    summary = result.summary
    assert (summary.gpu_prefix_hit_rate, summary.cpu_prefix_hit_rate) == (16 / 195, 16 * loaded / 195)


def test_nothing_is_shared_with_prefix_caching_off():
    assert replay(RETURNING, tiered(8, num_blocks=6)).summary.prefix_hit_rate == 0


def test_swapping_costs_two_copies_in_place_of_a_recomputation():
    """B is preempted at 170 ms with two full blocks. Once A has ended, it comes back for its last 13 tokens."""
    requests = [(0, 16, 30), (0, 16, 30)]
    swapped, recomputed, no_room = (
        replay(requests, tiered(blocks, how, num_blocks=4))
        for blocks, how in ((2, "swap"), (2, "recompute"), (1, "swap"))
    )
    assert ms(swapped.requests["finish_s"]) == [300 + 4, 430 + 4 + 4]
    assert swapped.steps["tokens"].sum() == 2 * 45
    assert ms(recomputed.requests["finish_s"]) == ms(no_room.requests["finish_s"]) == [300, 430]
    assert recomputed.steps["tokens"].sum() == 2 * 45 + 32


@pytest.mark.parametrize(("engine", "copies"), [("vllm", 1), ("sglang", 8)])
def test_vllm_keeps_one_copy_of_latent_kv_for_all_its_gpus(engine, copies):
    """A token has 576 values of 2 bytes in each of 61 layers."""
    main = {"gpu": "h200", "tp": 8, "engine": engine, "kv_cache": {"offload": {"cpu_gb": 400}}}
    inspection = inspect_scenario(scenario(ONE_REQUEST, main, model="deepseek-r1"))
    assert inspection.pools["main"].cpu_blocks == 400 * 2**30 // (copies * 16 * 61 * 576 * 2)
