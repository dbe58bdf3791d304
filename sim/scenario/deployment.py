"""A scenario's pools with every default resolved: the model on its GPUs, the limits, the cost and the policy."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from hardware import (
    GIB,
    Calibration,
    Draft,
    HardwareError,
    MemoryBudget,
    Model,
    Shard,
    SpeculativeConfig,
    SpeculativeCost,
    StepCost,
    find_gpu,
    find_model,
    fitted,
)
from schedulers import (
    ORDERS,
    POLICIES,
    Footprint,
    Limits,
    Options,
    Order,
    Plugin,
    PluginError,
    Policy,
    default_batch_limits,
    find_plugin,
    make_plugin,
    plugin_name,
    sglang_max_num_seqs,
)
from sim.scenario.errors import ScenarioError, check_keys, explain
from sim.scenario.model import Scenario
from sim.scenario.sections import Pool

ENGINE_POLICIES = {"vllm": "continuous", "sglang": "sglang", "trtllm": "trtllm"}


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Reports another package's refusal under the scenario key that caused it."""
    try:
        yield
    except (HardwareError, PluginError) as error:
        raise ScenarioError(f"{key}: {error}") from None


@dataclass(frozen=True)
class Recipe[P: Plugin]:
    """A policy, router or order with its validated options, from which fresh ones are made."""

    name: str
    source: type[P] | P
    options: Options

    @classmethod
    def find(
        cls, key: str, choice: object, options: Mapping[str, Any], kind: type[P], built_in: Mapping[str, type[P]]
    ) -> Recipe[P]:
        with blaming(key):
            source = find_plugin(choice, kind, built_in)
        name = plugin_name(choice).rpartition(":")[2]
        if not issubclass(source.Options, Options):
            raise ScenarioError(f"{key}: {name}.Options must derive from servesim.Options")
        if not options and isinstance(own := getattr(source, "options", None), source.Options):
            return cls(name, source, own)
        check_keys(source.Options, options, (key, "options"))
        try:
            return cls(name, source, source.Options.model_validate(options))
        except ValidationError as error:
            raise ScenarioError(explain(error, options, (key, "options"))) from None

    def make(self, seed: list[int], **attributes: object) -> P:
        return make_plugin(self.source, self.options, seed, **attributes)


@dataclass(frozen=True)
class CPUTier:
    blocks: int
    block_s: float
    """The time to copy one block, each GPU moving its part over its own link."""
    swaps: bool


@dataclass(frozen=True)
class DeployedPool:
    name: str
    config: Pool
    shard: Shard
    limits: Limits
    cost: StepCost
    policy: Recipe[Policy]
    order: Recipe[Order]
    draft: Draft | None

    @property
    def replicas(self) -> int:
        """How many it starts with."""
        replicas, rule = self.config.replicas, self.config.autoscale
        return min(max(replicas, rule.min_replicas), rule.max_replicas) if rule else replicas

    @property
    def gpus(self) -> int:
        return self.replicas * self.shard.gpus

    @property
    def price_per_gpu_hour(self) -> float | None:
        price = self.config.price_per_gpu_hour
        return self.shard.gpu.price_per_hour if price is None else price

    @property
    def price_per_hour(self) -> float | None:
        return None if self.price_per_gpu_hour is None else self.price_per_gpu_hour * self.gpus

    @property
    def cpu_tier(self) -> CPUTier | None:
        if not (offload := self.config.kv_cache.offload):
            return None
        block_bytes = _block_bytes(self.shard, self.draft, self.limits)
        shard = self.shard
        # vLLM keeps one copy where a host's GPUs all hold the same KV.
        is_shared = self.config.engine == "vllm" and shard.repeats_kv and shard.gpus <= shard.gpu.gpus_per_node
        blocks = int(offload.cpu_gb * GIB / (block_bytes * (1 if is_shared else shard.tp * shard.pp)))
        return CPUTier(blocks, block_bytes / (offload.gb_per_s * 1e9), offload.preemption == "swap")

    @property
    def memory(self) -> MemoryBudget:
        return _memory(self.shard, self.draft, self.config)

    def smallest_tp(self) -> int | None:
        """The least that leaves room for a KV cache, with the other kinds of parallelism as they are."""
        shards = (replace(self.shard, tp=tp, ep=1) for tp in range(1, 129) if self.shard.model.engines_split_over(tp))
        return next(
            (s.tp for s in shards if _estimated_blocks(s, _draft(self.config, s), self.config, self.limits)), None
        )

    def why_it_does_not_fit(self) -> str | None:
        """A block count replaces the estimate, but makes no room for weights, unless a formula prices the steps."""
        memory, limits = self.memory, self.limits
        weights_fit = memory.weights < self.shard.gpu.memory_gb * GIB or self.config.cost.kind == "linear"
        if limits.num_blocks and weights_fit:
            return None
        fixes = [f"tp: {tp}"] if (tp := self.smallest_tp()) else []
        weights = memory.weights + memory.extra_weights
        if (self.config.engine, self.shard.model.weight_dtype, self.shard.weight_dtype) == ("sglang", "mxfp4", "bf16"):
            fixes.append("engine: vllm, since SGLang expands mxfp4 to 16 bits on GPUs before the H100")
        if weights < memory.usable:
            whole_prompts = not limits.chunked_prefill and not self.config.scheduler.max_num_batched_tokens
            fixes.insert(
                0, "a lower max_model_len, since a step takes whole prompts" if whole_prompts else "lower batch limits"
            )
        return (
            f"{self.shard.model.name} does not fit on {self.shard.gpus} x {self.shard.gpu.name}: each GPU has "
            f"{memory.usable / GIB:.1f} GiB usable, and needs {weights / GIB:.1f} for weights and "
            f"{memory.activations / GIB:.1f} for activations before any KV cache. "
            f"Use {'; '.join([*fixes, 'a smaller weight_dtype'])}; or a larger GPU"
        )

    @cached_property
    def _calibration(self) -> Calibration:
        """The pool's own, or one that was fitted to nothing."""
        path = self.config.cost.calibration
        return Calibration.read(path) if path else Calibration(constants={})

    def unvalidated(self) -> list[str]:
        """What of this pool neither the default constants nor its calibration were fitted to."""
        if self.config.cost.kind != "roofline":
            return []
        shard, covers = self.shard, self._calibration.covers
        parts = [
            (shard.model.name, shard.model.total_params, "models"),
            (shard.gpu.name, self.config.gpu if isinstance(self.config.gpu, str) else None, "gpus"),
            (self.config.engine, self.config.engine, "engines"),
        ]
        new = [name for name, key, kind in parts if key not in fitted()[kind] and not covers(name)]
        if shard.weight_dtype == "int8" and not covers("in int8"):
            new.append("int8 weights")
        if self.config.engine == "trtllm" and shard.gpu.vendor != "nvidia":
            new.append("trtllm on AMD, which it does not support")
        if shard.gpus > shard.gpu.gpus_per_node and not covers(f"{self.gpus} x"):
            new.append("links between nodes")
        return new

    def foreign_calibration(self) -> str | None:
        """What its calibration was fitted to, if that was another model, precision, GPU, tp or engine."""
        fitted_to, covers = self._calibration.fitted_to, self._calibration.covers
        # A preset's name is part of its checkpoint's.
        shorter, longer = sorted((self.shard.model.name.lower(), fitted_to.partition(" in ")[0].lower()), key=len)
        parts = [f"in {self.shard.weight_dtype}", self.shard.gpu.name, self.config.engine]
        parts += [f"tp {self.shard.tp}"] * covers("at tp")  # Earlier files do not say.
        is_own = shorter in longer and all(map(covers, parts))
        return None if is_own else fitted_to.partition(";")[0] or None


def deploy(scenario: Scenario) -> list[DeployedPool]:
    with blaming("model"):
        model = find_model(scenario.model, scenario.weight_dtype)
    max_model_len = scenario.max_model_len or model.max_model_len
    if max_model_len is None:
        raise ScenarioError(f"model: {model.name} states no longest sequence; set max_model_len")
    return [_deploy_pool(scenario, model, max_model_len, name) for name in scenario.pools]


def _deploy_pool(scenario: Scenario, model: Model, max_model_len: int, name: str) -> DeployedPool:
    pool, key = scenario.pools[name], f"pools.{name}"
    scheduler, cache = pool.scheduler, pool.kv_cache
    gpu = find_gpu(pool.gpu) if isinstance(pool.gpu, str) else pool.gpu
    choice = ENGINE_POLICIES[pool.engine] if scheduler.policy is None else scheduler.policy
    policy = Recipe.find(f"{key}.scheduler", choice, scheduler.options, Policy, POLICIES)
    order = Recipe.find(f"{key}.scheduler.order", scheduler.order.policy, scheduler.order.options, Order, ORDERS)
    chunked = policy.source.chunks_prefills if scheduler.chunked_prefill is None else scheduler.chunked_prefill
    paged, is_sglang = policy.source.pages_memory, pool.engine == "sglang"
    seqs, tokens = default_batch_limits(pool.engine, gpu, pool.dp, speculates=bool(pool.speculative))
    tokens = scheduler.max_num_batched_tokens or (tokens if chunked else max(tokens, max_model_len))
    with blaming(key):
        expands = is_sglang and model.weight_dtype == "mxfp4" and gpu.is_before_hopper
        weight_dtype = scenario.weight_dtype or ("bf16" if expands else model.weight_dtype)
        model = model.with_float32_states() if is_sglang else model
        shard = Shard(model, gpu, weight_dtype, scenario.kv_dtype, pool.tp, pool.pp, pool.dp, pool.ep, tokens)
        cost = pool.cost.build(shard, pool.engine)
    with blaming(f"{key}.speculative.draft"):
        draft = _draft(pool, shard)
        cost = _speculative_cost(pool, pool.speculative, shard, draft) if pool.speculative else cost
    drafted = pool.speculative.num_speculative_tokens if pool.speculative and pool.role != "prefill" else 0
    if drafted >= tokens:
        raise ScenarioError(f"{key}: a sequence and its {drafted} drafted tokens pass max_num_batched_tokens")
    frees = paged and not is_sglang  # It gives windowed layers a fixed pool, of 0.8 to 1 times the others' tokens.
    footprint = Footprint.of(
        shard,
        cache.block_size,
        max_model_len,
        frees=frees,
        skips=pool.cost.kind != "linear",
        states=1 + drafted,
        draft_bytes=draft.shard.kv_bytes if draft else 0,
    )
    microbatches = 1 if pool.cost.kind == "linear" else pool.pp
    limits = Limits(
        role=pool.role,
        max_num_seqs=(scheduler.max_num_seqs or seqs) * pool.dp,
        max_num_batched_tokens=tokens * pool.dp * microbatches,
        chunked_prefill=chunked,
        long_prefill_token_threshold=scheduler.long_prefill_token_threshold,
        num_blocks=0,
        block_size=cache.block_size,
        # SGLang's decode servers keep no prefixes.
        prefix_caching=cache.prefix_caching and paged and not (is_sglang and pool.role == "decode"),
        max_model_len=max_model_len,
        ranks=pool.dp,
        microbatches=microbatches,
        footprint=footprint,
        decode_width=1 + drafted,
        asks_for_chunks=bool(scheduler.chunked_prefill),
    )
    limits = replace(limits, num_blocks=cache.num_blocks or _estimated_blocks(shard, draft, pool, limits))
    if is_sglang and (limits.prefix_caching or not scheduler.max_num_seqs):
        limits = replace(limits, max_num_seqs=sglang_max_num_seqs(limits))
    return DeployedPool(name, pool, shard, limits, cost, policy, order, draft)


def _draft(pool: Pool, shard: Shard) -> Draft | None:
    return Draft.of(pool.speculative, shard) if pool.speculative else None


def _speculative_cost(pool: Pool, config: SpeculativeConfig, shard: Shard, draft: Draft | None) -> StepCost:
    target = pool.cost.build(replace(shard, decode_width=1 + config.num_speculative_tokens), pool.engine)
    if not draft:
        return SpeculativeCost(target, config, None, 1)
    if pool.cost.kind == "linear":
        raise HardwareError("a linear cost cannot price a draft; use `draft: free`, and give its time as draft_ms")
    return SpeculativeCost(target, config, pool.cost.build(draft.shard, pool.engine), pool.dp // draft.shard.dp)


def _memory(shard: Shard, draft: Draft | None, pool: Pool) -> MemoryBudget:
    usual, _ = default_batch_limits("vllm", shard.gpu, 1)
    seqs = pool.scheduler.max_num_seqs or usual
    # Only vLLM is known to set aside logits for a whole batch.
    each_rank = seqs if pool.engine == "vllm" else min(seqs, usual), shard.microbatch_tokens
    share, of_what_is_free = pool.kv_cache.gpu_memory_utilization, pool.engine == "trtllm"
    memory = shard.memory_budget(1 if of_what_is_free else share, *each_rank)
    if draft:
        memory = replace(memory, weights=memory.weights + draft.weight_bytes_per_gpu)
    return replace(memory, usable=memory.usable - round((1 - share) * memory.kv_cache)) if of_what_is_free else memory


def _block_bytes(shard: Shard, draft: Draft | None, limits: Limits) -> int:
    """On each GPU."""
    draft_bytes = draft.shard.kv_bytes_per_token_per_gpu if draft else 0
    return (shard.kv_bytes_per_token_per_gpu + draft_bytes) * limits.block_size


def _estimated_blocks(shard: Shard, draft: Draft | None, pool: Pool, limits: Limits) -> int:
    return _memory(shard, draft, pool).kv_cache // _block_bytes(shard, draft, limits) * shard.dp
