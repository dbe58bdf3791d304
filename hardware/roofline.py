"""The roofline at the efficiency that real kernels reach. docs/cost-model.md gives its formulas."""

from collections.abc import Mapping
from math import hypot, log, log2, sqrt

from hardware.constants import Engine
from hardware.cost import StepCost
from hardware.precision import ACTIVATION_BYTES
from hardware.rates import REFERENCE_LINK_GB_S, Rates
from hardware.shard import Shard
from hardware.spread import Spread


class RooflineCost(StepCost):
    term_names = ("matrices", "experts", "attention", "kernels", "communication", "host")

    def __init__(self, shard: Shard, engine: Engine, constants: Mapping[str, float]) -> None:
        model, experts, rates = shard.model, shard.model.experts, Rates(shard, constants)
        self.shard = shard
        self.spread = Spread(shard) if shard.pp * shard.dp > 1 else None
        self.smoothness, self.root = constants["smoothness"], 1 / constants["smoothness"]
        vector_bytes = model.hidden_size * ACTIVATION_BYTES

        read_s = rates.dense_read_s()
        read_s = sqrt(read_s * (read_s + model.sublayers * constants["matrix_ramp_us"] * 1e-6))
        self.weights_term = read_s**self.smoothness
        self.token_s = 2 * shard.dense_params / rates.flops(shard.dense_dtype)
        self.sample_s = 2 * shard.head_params / rates.flops("bf16")

        imbalance = 1 + constants["expert_imbalance"] * log2(shard.ep)
        self.expert_spread = constants["expert_spread"]
        self.expert_s = imbalance * shard.expert_bytes / rates.bandwidth("expert_bandwidth", shard.expert_dtype)
        row_s = imbalance * 2 * shard.expert_params / rates.expert_flops(engine)
        self.routed_token_s, self.padding_s = row_s * experts.per_token, row_s * constants["expert_padding_tokens"]
        self.expert_count = float(experts.count)
        self.passed_over = 1 - experts.per_token / max(1, experts.count)
        # The largest of ep draws lies about sqrt(2 ln ep) standard deviations above their mean.
        self.chance = constants["expert_chance"] * sqrt(2 * log(shard.ep) * (shard.ep - 1))

        kv_bandwidth = rates.kv_bandwidth()
        attention_flops = rates.flops("bf16", "attention_flops")
        kv_read_s = shard.kv_bytes * (1 / kv_bandwidth + rates.kv_unpack_s(engine))
        self.kv_token_s = max(kv_read_s, shard.attention_flops_per_pair(decoding=True) / attention_flops)
        self.pair_s = shard.attention_flops_per_pair(decoding=False) / attention_flops
        self.state_s = 2 * shard.state_bytes / kv_bandwidth

        self.kernels_s, launched_sublayers = rates.kernel_latency_s(engine)
        fusion = constants["trtllm_fusion"] if engine == "trtllm" else 1
        value_s = fusion * ACTIVATION_BYTES / rates.bandwidth("weight_bandwidth")
        vector_s = constants["activation_passes"] * model.hidden_size * value_s
        inner_s = constants["inner_passes"] * value_s
        # Routing copies a token to each of its experts and back, whichever rank it comes from.
        routed_s = experts.layers * experts.per_token / shard.ep * vector_s + shard.routed_inner_values * inner_s
        self.pooled_activation_s = routed_s * constants["pooled_routing"]
        own_s = model.sublayers * vector_s + shard.inner_values * inner_s
        self.activation_token_s = own_s + routed_s - self.pooled_activation_s

        # Expert layers sum over every rank's GPUs, and the others over their own rank's.
        own = rates.all_reduce_s(shard.tp, vector_bytes)
        pooled = rates.all_reduce_s(shard.stage_gpus, vector_bytes, routed=shard.dp > 1)
        hop = rates.all_reduce_s(min(shard.pp, 2), vector_bytes)
        others, hops = model.sublayers - experts.layers, shard.pp - 1
        self.links_s = fusion * (others * own[0] + experts.layers * pooled[0]) + hops * hop[0]
        self.link_token_s = others * own[1] + hops * hop[1]
        self.pooled_link_token_s = experts.layers * pooled[1]
        link = (shard.gpu.interconnect_gb_s_per_direction or 0) / REFERENCE_LINK_GB_S
        self.ramp_tokens = constants["link_ramp_mb"] * 1e6 / vector_bytes * link

        self.sequence_s = constants["sequence_us"] * 1e-6
        # The host's bookkeeping goes by the request, however many tokens are drafted for it.
        self.overlapped_sequence_s = constants["overlapped_sequence_us"] * 1e-6 / shard.decode_width
        # Without a CUDA graph the host launches kernels one by one.
        self.launch_s = constants[f"{engine}_prefill_launch_us"] * 1e-6 * launched_sublayers
        self.request_delay_s = constants["request_ms"] * 1e-3
        self.graph_tokens = constants["graph_tokens"] * (1 if engine == "vllm" else constants["prefill_graphs"])
        self.tokenise_s = constants["tokenise_us"] * 1e-6
        self.lag_steps = constants["lag_steps"]

    def terms_s(
        self, decodes: float, context: float, tokens: float, chunks: float, chunk_context: float, pairs: float
    ) -> tuple[float, ...]:
        # Python multiplies two floats much faster than a float and an int.
        pooled_tokens, sequences = decodes + tokens + 0.0, decodes + chunks + 0.0
        if self.spread:
            pooled_tokens, decode_share, prefill_share = self.spread.shares(decodes, tokens, chunks)
            decodes, context = decodes * decode_share, context * decode_share
            tokens, chunk_context, pairs = tokens * prefill_share, chunk_context * prefill_share, pairs * prefill_share
            tokens, sequences = tokens + decodes, decodes + chunks
        else:
            tokens = pooled_tokens
        p = self.smoothness
        matrices_s = (self.weights_term + (self.token_s * tokens + self.sample_s * sequences) ** p) ** self.root
        experts_s, links_s = 0.0, self.links_s
        if links_s:
            links_s += self.link_token_s * sqrt(tokens * (tokens + self.ramp_tokens))
        if self.expert_s:
            idle_share = self.passed_over ** (pooled_tokens**self.expert_spread)
            touched = busiest = self.expert_count * (1.0 - idle_share)
            if self.chance:  # The others wait for the GPU that holds most of the touched experts.
                busiest += self.chance * sqrt(touched * idle_share)
                if busiest > self.expert_count:
                    busiest = self.expert_count
            rows_s = self.routed_token_s * pooled_tokens + self.padding_s * touched
            experts_s = ((self.expert_s * busiest) ** p + rows_s**p) ** self.root
            if links_s:
                links_s += self.pooled_link_token_s * sqrt(pooled_tokens * (pooled_tokens + self.ramp_tokens))
        attention_s = self.kv_token_s * (context + chunk_context) + self.pair_s * pairs + self.state_s * sequences
        kernels_s = self.kernels_s + self.activation_token_s * tokens + self.pooled_activation_s * pooled_tokens
        # The GPU waits wherever its work is shorter than the host's. Attention hides none, which keeps decoding affine.
        gpu_s = matrices_s + experts_s + kernels_s + links_s
        step_s = hypot(gpu_s, self.overlapped_sequence_s * sequences) + attention_s
        if chunks:
            step_s = hypot(step_s, self.launch_s * tokens / (tokens + self.graph_tokens))
        host_s = step_s - (gpu_s + attention_s) + self.sequence_s * sequences
        return matrices_s, experts_s, attention_s, kernels_s, links_s, host_s
