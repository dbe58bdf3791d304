import pytest

from servesim import Scenario, ScenarioError, inspect_scenario, simulate
from sim.scenario.deployment import deploy
from tests.helpers import ONE_REQUEST, ms, pool, replay, scenario


def drafting(tokens, acceptance_rate, main=None, **more):
    section = {"num_speculative_tokens": tokens, "acceptance_rate": acceptance_rate, "draft": "free", **more}
    return (main or pool()) | {"speculative": section}


def test_accepted_drafts_arrive_together():
    """The prompt's step gives one token. Twelve more take three steps of four, and the last two take a fourth."""
    result = replay([(0, 16, 15)], drafting(3, 1))
    assert ms(result.requests["finish_s"]) == [50]
    assert result.steps["tokens"].to_list() == [16, 4, 4, 4, 4]
    summary = result.summary
    assert (summary.total_output_tokens, summary.mean_acceptance_length) == (15, 14 / 4)
    assert (summary.median_itl_ms, summary.max_itl_ms) == (0, 10)
    assert summary.mean_itl_ms == summary.mean_tpot_ms == pytest.approx(40 / 14)


def test_rejected_drafts_cost_their_time_and_give_nothing():
    cost = {"kind": "linear", "step_ms": 10, "token_ms": 1, "context_token_ms": 0.5}
    result = replay([(0, 10, 3)], drafting(3, 0, pool(cost=cost), draft_ms=2))
    assert ms(result.steps["end_s"]) == [20, 20 + (10 + 4 + 5 + 2), 41 + (10 + 4 + 5.5 + 2)]


def test_drafts_take_blocks_and_budget():
    result = replay([(0, 14, 9)] * 3, drafting(3, 1, pool(max_num_batched_tokens=8)))
    assert result.steps["sequences"].max() == 2
    alone = replay([(0, 14, 9)], drafting(3, 0))
    assert alone.steps["blocks_used"].to_list()[:2] == [1, 2]  # Four tokens after fourteen pass the block's end.


@pytest.mark.parametrize(("tokens", "rate"), [(1, 0.5), (4, 0.7), (7, 0.9)])
def test_tokens_a_step_match_the_closed_form(tokens, rate):
    workload = {"concurrency": 40, "num_requests": 40, "input_tokens": 8, "output_tokens": 3000}
    summary = simulate(scenario(workload, drafting(tokens, rate))).summary
    expected = (1 - rate ** (tokens + 1)) / (1 - rate)
    assert summary.mean_acceptance_length == pytest.approx(expected, rel=0.01)
    assert summary.mean_tpot_ms == pytest.approx(10 / expected, rel=0.01)


def test_a_request_draws_the_same_whatever_else_runs():
    requests = [(0, 16, 200), (0, 16, 200), (0, 16, 200)]
    together, in_turn = (replay(requests, drafting(4, 0.6, pool(max_num_seqs=n))).requests for n in (8, 1))
    spans = [ms(table["finish_s"] - table["first_token_s"]) for table in (together, in_turn)]
    assert spans[0] == spans[1]
    assert len(set(spans[0])) > 1


def real(concurrency=1, **speculative):
    main = {"gpu": "h100-sxm", "speculative": speculative or None}
    workload = {"concurrency": concurrency, "num_requests": concurrency, "input_tokens": 32, "output_tokens": 200}
    return Scenario.from_data({"model": "llama-3.1-8b", "pools": {"main": main}, "workload": workload})


def test_the_gain_shrinks_with_the_batch_and_with_the_draft():
    def gain(concurrency, draft):
        drafted = real(concurrency, num_speculative_tokens=4, acceptance_rate=0.7, draft=draft)
        return simulate(real(concurrency)).summary.mean_tpot_ms / simulate(drafted).summary.mean_tpot_ms

    assert 2.9 > gain(8, "free") > gain(8, "heads") > gain(8, "llama-3.2-1b") > 1
    assert gain(8, "heads") > gain(64, "heads") > gain(512, "heads")
    assert gain(512, "heads") < 1


def test_a_draft_takes_memory():
    plain, heads, model = (
        inspect_scenario(real(**section)).pools["main"]
        for section in (
            {},
            *({"num_speculative_tokens": 2, "acceptance_rate": 0.5, "draft": d} for d in ("heads", "llama-3.2-1b")),
        )
    )
    layer_params = 4096 * (2 * 4096 + 2 * 1024) + 3 * 4096 * 14336
    assert heads.weight_bytes_per_gpu - plain.weight_bytes_per_gpu == 2 * layer_params
    assert model.weight_bytes_per_gpu - plain.weight_bytes_per_gpu == pytest.approx(2 * 1.236e9, rel=0.001)
    assert model.num_blocks < 0.8 * plain.num_blocks  # Its KV is a quarter of the target's.


def test_a_formula_cannot_price_a_draft():
    with pytest.raises(ScenarioError, match=r"speculative.draft: .*draft_ms"):
        replay([(0, 16, 2)], drafting(3, 0.5, draft="heads"))


def cost_of(model, speculative=None, **main):
    section = speculative and {"num_speculative_tokens": 3, "acceptance_rate": 0.5, "draft": speculative}
    run = scenario({"rate": 1, "input_tokens": 1, "output_tokens": 1}, main | {"speculative": section}, model=model)
    return deploy(run)[0].cost


def test_drafts_do_not_spread_one_sequence_over_a_pipeline():
    plain, drafting = (cost_of("llama-3.1-8b", draft, gpu="h100-sxm", pp=4) for draft in (None, "free"))
    assert 0.9999 < drafting.decode_s(1, 100_000) / plain.decode_s(1, 100_000) < 1.05


def test_latent_attention_is_verified_no_faster_than_the_peak():
    """Each of 4 positions takes 2 x 128 heads x (2 x 512 + 64) FLOPs a cached token in each of 61 layers."""
    cost = cost_of("deepseek-v3", "free", gpu="h200", dp=8, ep=8, cost={"kind": "ideal"})
    attention_s = cost.terms_s(128, 128 * 32_000, 0, 0, 0, 0)[cost.term_names.index("attention")]
    assert attention_s == pytest.approx(4 * 2 * 128 * 1088 * 61 * 16 * 32_000 / 989.5e12)


def test_each_rank_runs_the_draft_on_its_own_prompts():
    cost = cost_of("qwen3-235b-a22b", "qwen3-0.6b", gpu="h200", dp=8, ep=8)
    one, eight = (cost.terms_s(0, 0, 4096 * n, n, 0, 4096 * 2048 * n)[-1] for n in (1, 8))
    assert eight == pytest.approx(one)


def test_a_long_run_merges_its_gaps_and_keeps_their_figures(monkeypatch):
    main = drafting(2, 0.3, {"gpu": "h100-sxm"})
    asked = scenario({"rate": 20, "num_requests": 300, "input_tokens": 500, "output_tokens": 200}, main)
    exact = simulate(asked)
    monkeypatch.setattr("sim.metrics.run_log.EXACT_GAP_BYTES", -1)
    merged = simulate(asked)
    assert len(merged.outcomes.gaps.counts()) < len(exact.outcomes.gaps.counts()) / 3
    assert merged.summary.mean_itl_ms == pytest.approx(exact.summary.mean_itl_ms, rel=1e-9)
    for name in ("median_itl_ms", "p99_itl_ms", "max_itl_ms"):
        assert getattr(merged.summary, name) == pytest.approx(getattr(exact.summary, name), rel=0.002)


@pytest.mark.parametrize(("dp", "own", "expected"), [(1, None, 48), (8, None, 48), (1, 200, 200)])
def test_sglang_speculates_on_48_requests_unless_told_otherwise(dp, own, expected):
    main = {"gpu": "h200", "engine": "sglang", "dp": dp, "scheduler": {"max_num_seqs": own}}
    (deployed,) = deploy(scenario(ONE_REQUEST, drafting(3, 0.7, main), model="qwen3-30b-a3b"))
    assert deployed.limits.max_num_seqs == expected
    notes = replay([(0, 16, 2)], drafting(3, 0.7, main), model="qwen3-30b-a3b").notes
    assert any("48 sequences" in note for note in notes) == (own is None)


def test_the_hosts_bookkeeping_does_not_grow_with_the_drafts():
    """100 requests at 200 us each far outlast a small model's step."""
    main = {"gpu": "b200", "cost": {"constants": {"overlapped_sequence_us": 200, "sequence_us": 0.5}}}
    (deployed,) = deploy(scenario(ONE_REQUEST, drafting(3, 0.7, main), model="qwen3-0.6b"))
    assert deployed.cost.decode_s(100, 0) == pytest.approx(100 * 200e-6, rel=0.03)
