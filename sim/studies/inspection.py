"""What can be said of a deployment without running it: whether it fits, and what bounds a step."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

from schedulers import Limits
from sim.reports.displayed import Displayed
from sim.scenario.deployment import DeployedPool, deploy
from sim.scenario.model import Scenario

EXAMPLE_CONTEXT, LONG_CONTEXT = 1024, 32768
LARGEST_BATCH = 2**20


@dataclass(frozen=True)
class ExampleStep:
    kind: Literal["decode", "prefill"]
    sequences: int
    tokens_each: int
    step_ms: float
    terms_ms: dict[str, float]
    bound_by: Literal["compute", "memory_bandwidth", "communication"]


@dataclass(frozen=True)
class PoolInspection:
    gpu: str
    tp: int
    pp: int
    dp: int
    ep: int
    fits: bool
    problem: str | None
    smallest_tp: int | None
    usable_bytes_per_gpu: int
    weight_bytes_per_gpu: int
    extra_weight_bytes_per_gpu: int
    """Padding, and a vision tower."""
    activation_bytes_per_gpu: int
    kv_bytes_per_token_per_gpu: int
    num_blocks: int
    sequences_that_fit: dict[int, int]
    """By their length."""
    cpu_blocks: int | None
    block_size: int
    max_num_seqs: int
    max_num_batched_tokens: int
    arithmetic_bits: int
    """The width in which this GPU multiplies the weights, which is 16 if it lacks their own."""
    compute_bound_tokens: int
    """The tokens in a step at which its matrix products, at the datasheet's peaks, turn compute-bound."""
    steps: list[ExampleStep]


@dataclass(frozen=True)
class Inspection(Displayed):
    model: str
    total_params: int
    active_params: int
    weight_dtype: str
    kv_dtype: str
    kv_bytes_per_token: int
    state_bytes_per_sequence: int
    windowed_layers: int
    window_tokens: int | None
    max_model_len: int
    pools: dict[str, PoolInspection]


def inspect_scenario(scenario: Scenario) -> Inspection:
    pools = deploy(scenario)
    whole = pools[0].shard.whole()
    return Inspection(
        model=whole.model.name,
        total_params=whole.model.total_params,
        active_params=whole.model.active_params,
        weight_dtype=whole.weight_dtype,
        kv_dtype=whole.kv_dtype,
        kv_bytes_per_token=whole.kv_bytes,
        state_bytes_per_sequence=round(whole.state_bytes),
        windowed_layers=whole.model.attention.windowed_layers,
        window_tokens=whole.model.attention.window_tokens or None,
        max_model_len=pools[0].limits.max_model_len,
        pools={pool.name: _inspect_pool(pool) for pool in pools},
    )


def _inspect_pool(pool: DeployedPool) -> PoolInspection:
    shard, limits, memory, problem = pool.shard, pool.limits, pool.memory, pool.why_it_does_not_fit()
    return PoolInspection(
        gpu=shard.gpu.name,
        tp=shard.tp,
        pp=shard.pp,
        dp=shard.dp,
        ep=shard.ep,
        fits=not problem,
        problem=problem,
        smallest_tp=pool.smallest_tp(),
        usable_bytes_per_gpu=memory.usable,
        weight_bytes_per_gpu=memory.weights,
        extra_weight_bytes_per_gpu=memory.extra_weights,
        activation_bytes_per_gpu=memory.activations,
        kv_bytes_per_token_per_gpu=shard.kv_bytes_per_token_per_gpu,
        num_blocks=0 if problem else limits.num_blocks,
        sequences_that_fit={} if problem else _sequences_that_fit(limits),
        cpu_blocks=pool.cpu_tier.blocks if pool.cpu_tier else None,
        block_size=limits.block_size,
        max_num_seqs=limits.max_num_seqs,
        max_num_batched_tokens=limits.max_num_batched_tokens,
        arithmetic_bits=shard.arithmetic(shard.weight_dtype)[0],
        compute_bound_tokens=bisect_left(
            range(1, LARGEST_BATCH), True, key=lambda n: _is_compute_bound(pool, n, 1 if shard.state_bytes else n, 0, 0)
        ),
        steps=[] if problem else _example_steps(pool),
    )


def _sequences_that_fit(limits: Limits) -> dict[int, int]:
    lengths = (min(length, limits.max_model_len) for length in (EXAMPLE_CONTEXT, LONG_CONTEXT))
    return {length: _room_for(limits, length) for length in lengths}


def _room_for(limits: Limits, length: int) -> int:
    """A sequence lives on one rank."""
    return int(limits.num_blocks / limits.ranks / limits.blocks_for(length)) * limits.ranks


def _is_compute_bound(pool: DeployedPool, tokens: float, sequences: float, context: float, pairs: float) -> bool:
    flops_s, bandwidth_s = pool.shard.peak_time_s(
        1.0, tokens, sequences, context, pairs, spread=pool.cost.expert_spread
    )
    return flops_s > bandwidth_s


def _example_steps(pool: DeployedPool) -> list[ExampleStep]:
    limits = pool.limits
    length = min(EXAMPLE_CONTEXT, limits.max_model_len, limits.num_blocks * limits.block_size)
    most = max(1, min(limits.max_num_seqs, _room_for(limits, length)))
    width = limits.decode_width
    context, pairs = float(length), length * (length + 1) / 2
    if limits.footprint:
        context -= limits.footprint.unread(length, 1)[0]
        pairs -= limits.footprint.unread(0, length)[1]

    def example(decodes: int, tokens: int) -> ExampleStep:
        chunks, read = int(tokens > 0), decodes * context
        terms_s = pool.cost.terms_s(decodes, read, tokens, chunks, 0, chunks * pairs)
        rounds = pool.cost.rounds_alone(tokens) if tokens else 1
        terms_ms = {name: s * rounds * 1e3 for name, s in zip(pool.cost.term_names, terms_s, strict=True)}
        exchanging = terms_ms.get("communication", 0) > sum(terms_ms.values()) / 2
        computing = _is_compute_bound(
            pool, decodes * width + tokens, decodes * width + chunks, read, read * width + chunks * pairs
        )
        return ExampleStep(
            kind="prefill" if tokens else "decode",
            sequences=decodes + chunks,
            tokens_each=length,
            step_ms=sum(terms_ms.values()),
            terms_ms=terms_ms,
            bound_by="communication" if exchanging else "compute" if computing else "memory_bandwidth",
        )

    return [*(example(decodes, 0) for decodes in sorted({1, min(16, most), min(64, most), most})), example(0, length)]
