"""A model laid over the GPUs of one replica: what each GPU stores, reads and computes."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, prod

import numpy as np
from numpy.typing import NDArray

from hardware.base import GIB, HardwareError
from hardware.gpus import GPU
from hardware.model import LatentAttention, Model
from hardware.precision import ACTIVATION_BYTES, BYTES_PER_VALUE, Format, KVDtype, Part, Portion, WeightDtype

# What CUDA reports falls short of the datasheet by about this much, and this share.
DRIVER_BYTES, DRIVER_SHARE = 3 * GIB // 10, 0.007
# Kernels for mxfp4 experts want a GPU's slice of the width, and the hidden size, in multiples of these.
MXFP4_TILE = 128, 256
# vLLM sizes its cache after a trial step. Its peak is in the MLP or in the sampler, with three float32 sets of logits.
SAMPLER_BYTES_PER_LOGIT = 3 * 4
WORKSPACE_BYTES = 3 * GIB // 4
# What vLLM's logs show outside PyTorch once GPUs share a model: about 0.2 GiB on PCIe, and 1.4 to 1.8 on NVLink.
PCIE_BUFFER_BYTES, FAST_LINK_BUFFER_BYTES = GIB // 4, 3 * GIB // 2


@dataclass(frozen=True)
class MemoryBudget:
    """Bytes on each GPU."""

    usable: int
    weights: int
    extra_weights: int
    """What an engine loads beyond the text model's own: padding, and a vision tower."""
    activations: int

    @property
    def kv_cache(self) -> int:
        return max(0, self.usable - self.weights - self.extra_weights - self.activations)


@dataclass(frozen=True)
class Shard:
    """Work is that of one GPU of each pipeline stage, summed over the stages. Memory is the fullest GPU's."""

    model: Model
    gpu: GPU
    weight_dtype: WeightDtype
    kv_dtype: KVDtype
    tp: int = 1
    pp: int = 1
    dp: int = 1
    ep: int = 1
    microbatch_tokens: int = 8192
    """The most that go through a pipeline together."""
    decode_width: int = 1
    """The positions that a sequence decodes at once, when drafts are verified. It reads its KV once for all."""

    def __post_init__(self) -> None:
        model = self.model
        if not model.splits_over(self.tp):
            fits = ", ".join(str(tp) for tp in range(1, 17) if model.engines_split_over(tp))
            raise HardwareError(
                f"tp {self.tp} does not divide the model's {model.attention.heads} heads; use one of {fits}"
            )
        if self.pp > model.layers:
            raise HardwareError(f"pp {self.pp} is more than the model's {model.layers} layers")
        if not model.experts.layers and max(self.dp, self.ep) > 1:
            raise HardwareError(f"{model.name} has no experts to share, so dp and ep must be 1; use tp or replicas")
        if self.stage_gpus % self.ep or self.ep > max(1, model.experts.count):
            raise HardwareError(
                f"ep {self.ep} must divide tp x dp ({self.stage_gpus}), and be at most the number of experts"
            )

    def whole(self) -> Shard:
        """The model on a single GPU."""
        return Shard(self.model, self.gpu, self.weight_dtype, self.kv_dtype)

    @property
    def stage_gpus(self) -> int:
        return self.tp * self.dp

    @property
    def gpus(self) -> int:
        return self.tp * self.dp * self.pp

    @cached_property
    def ports_gb_s(self) -> float:
        """The network bandwidth of the GPUs that hold one sequence's KV."""
        return self.gpu.network_gb_s * self.tp * self.pp

    @cached_property
    def _portions(self) -> tuple[Portion, ...]:
        """Another `weight_dtype` replaces the checkpoint's main one if it is as narrow, and otherwise every one."""
        own, asked = self.model.weight_dtype, self.weight_dtype
        if asked == own:
            return self.model.portions
        as_narrow = int(BYTES_PER_VALUE[asked]) == int(BYTES_PER_VALUE[own])
        return tuple(
            portion._replace(format=Format.of("bf16" if portion.part == "head" else asked))
            if portion.format.dtype == own or not as_narrow
            else portion
            for portion in self.model.portions
        )

    def _bytes_each(self, part: Part) -> float:
        return sum(portion.share * portion.format.bytes_each for portion in self._portions if portion.part == part)

    @cached_property
    def dense_dtype(self) -> WeightDtype:
        """That of most of what lies outside the routed experts."""
        return self.model.main_dtype(portion for portion in self._portions if portion.part != "experts")

    @cached_property
    def expert_dtype(self) -> WeightDtype:
        routed = [portion for portion in self._portions if portion.part == "experts"]
        return self.model.main_dtype(routed) if routed else self.weight_dtype

    def arithmetic(self, dtype: WeightDtype) -> tuple[int, float]:
        """The bits in which weights of this type are multiplied, and the peak FLOP/s at that width."""
        weights_only = any(stored.weights_only and stored.dtype == dtype for _, stored, _ in self._portions)
        return self.gpu.arithmetic("bf16" if weights_only else dtype)

    @cached_property
    def dense_params(self) -> float:
        return self.model.dense_params(self.tp)

    @cached_property
    def dense_bytes(self) -> float:
        parts = sum(params * self._bytes_each(part) for part, params in self.model.dense_parts(self.tp).items())
        return parts + self.model.router_params * BYTES_PER_VALUE[self.dense_dtype]

    @property
    def head_bytes(self) -> float:
        return self.head_params * self._bytes_each("head")

    @cached_property
    def least_dense_bytes(self) -> float:
        """With the head, as narrow as the rest."""
        return self.dense_bytes + min(self.head_bytes, self.head_params * BYTES_PER_VALUE[self.dense_dtype])

    @property
    def head_params(self) -> float:
        return self.model.embedding_params / self.tp

    @property
    def expert_params(self) -> float:
        """This GPU's mean share of one expert of every layer, whether experts are dealt out or each is sliced."""
        return self.model.expert_params / self.stage_gpus

    @cached_property
    def expert_bytes(self) -> float:
        return self.expert_params * self._bytes_each("experts")

    @cached_property
    def inner_values(self) -> float:
        """How many of a token's values go through small kernels outside the routed experts, once for each kernel."""
        model, attention, experts = self.model, self.model.attention, self.model.experts
        dense = (model.mlp_layers * model.mlp_width + experts.layers * experts.shared_width) / self.tp
        queries = attention.layers * attention.out_width / self.tp
        # An activation moves one vector for each of the MLP's matrices, where the other kernels move two.
        values = dense * model.mlp_matrices / 2
        if attention.head_norms:
            values += queries + attention.layers * attention.kv_values(self.tp) / 2
        if self.arithmetic(self.dense_dtype)[0] < 16:  # Each matrix's input is quantised.
            values += model.sublayers * model.hidden_size + queries + dense
        return values

    @cached_property
    def routed_inner_values(self) -> float:
        """The same inside this GPU's share of the routed experts, for a token of any rank."""
        experts, is_quantised = self.model.experts, self.arithmetic(self.expert_dtype)[0] < 16
        values = experts.layers * experts.per_token * experts.width / self.stage_gpus
        return values * (self.model.mlp_matrices / 2 + is_quantised)

    def experts_touched[N: (float, NDArray[np.float64])](self, tokens: N) -> N:
        """How many of a layer's experts some tokens are expected to use, if each picks at random."""
        experts = self.model.experts
        if not experts.layers:
            return 0 * tokens
        touched: N = experts.count * (1 - (1 - experts.per_token / experts.count) ** tokens)
        return touched

    @property
    def kv_bytes(self) -> int:
        """A token's, inside every window."""
        attention = self.model.attention
        return round(attention.layers * attention.kv_values(self.tp) * BYTES_PER_VALUE[self.kv_dtype])

    @property
    def repeats_kv(self) -> bool:
        """Whether every GPU holds all of every sequence's latent vectors, and nothing else of it."""
        return isinstance(self.model.attention, LatentAttention) and self.gpus == self.tp and not self.state_bytes

    @property
    def state_bytes(self) -> float:
        """A sequence's."""
        return self.model.state.layers * self.model.state.state_bytes / self.tp

    def sequence_bytes(self, tokens: int) -> float:
        attention = self.model.attention
        forgotten = attention.windowed_layers / attention.layers * max(0, tokens - attention.window_tokens)
        return self.kv_bytes * (tokens - forgotten) + self.state_bytes

    def attention_flops_per_pair(self, *, decoding: bool) -> float:
        attention, positions = self.model.attention, self.decode_width if decoding else 1
        return attention.layers * attention.flops_per_pair(decoding=decoding) / self.tp * positions

    def peak_time_s[N: (float, NDArray[np.float64])](
        self, steps: N, tokens: N, sequences: N, context: N, pairs: N, *, spread: float
    ) -> tuple[N, N]:
        """How long the FLOPs of some steps would keep every GPU busy at the datasheet's peak; and their reads.

        `spread` is the `expert_spread` of the cost that priced them.
        """
        dense_flops = 2 * (self.dense_params * tokens + self.head_params * sequences)
        dense_flops += self.attention_flops_per_pair(decoding=False) * pairs
        expert_flops = 2 * self.expert_params * self.model.experts.per_token * tokens
        flops_s = dense_flops / self.dp / self.arithmetic(self.dense_dtype)[1]
        flops_s += expert_flops / self.arithmetic(self.expert_dtype)[1]
        touched = self.experts_touched((tokens / (steps + (steps == 0))) ** spread)
        read = steps * (self.least_dense_bytes + self.expert_bytes * touched)
        read += (self.kv_bytes * context + 2 * self.state_bytes * sequences) / self.dp
        return flops_s / self.pp, read / (self.gpu.memory_bandwidth_gb_s * 1e9) / self.pp

    @property
    def _stage_share(self) -> float:
        return -(-self.model.layers // self.pp) / self.model.layers

    @property
    def weight_bytes_per_gpu(self) -> int:
        layers = self.dense_bytes + self.model.experts.count * self.expert_bytes
        return round(layers * self._stage_share + self.table_bytes)

    @property
    def _expert_padding_bytes(self) -> float:
        model = self.model
        if self.expert_dtype != "mxfp4" or not model.experts.layers:
            return 0
        sides = model.experts.width * self.ep / self.stage_gpus, model.hidden_size
        padded = prod(ceil(side / tile) * tile / side for side, tile in zip(sides, MXFP4_TILE, strict=True))
        return (padded - 1) * model.experts.count * self.expert_bytes * self._stage_share

    @property
    def table_bytes(self) -> float:
        """The embeddings, which stay in 16 bits, and the head. A pipeline has one at each end."""
        model = self.model
        if self.pp > 1:
            return ACTIVATION_BYTES * self.head_params
        head_saves = 0 if model.tied_embeddings else ACTIVATION_BYTES * self.head_params - self.head_bytes
        return ACTIVATION_BYTES * model.table_params / self.tp - head_saves

    @property
    def kv_bytes_per_token_per_gpu(self) -> int:
        return round(self.kv_bytes * self._stage_share)

    def memory_budget(self, utilization: float, max_num_seqs: int, max_num_batched_tokens: int) -> MemoryBudget:
        """The limits are those of one data-parallel rank."""
        model = self.model
        width = max(model.mlp_width, model.experts.per_token * model.experts.width) // self.tp
        forward = max_num_batched_tokens * (4 * model.hidden_size + 3 * width) * ACTIVATION_BYTES
        sampler = min(max_num_seqs, max_num_batched_tokens) * model.vocab_size * SAMPLER_BYTES_PER_LOGIT
        buffers = PCIE_BUFFER_BYTES if self.gpu.is_on_pcie else FAST_LINK_BUFFER_BYTES
        return MemoryBudget(
            usable=max(0, round(utilization * (self.gpu.memory_gb * GIB * (1 - DRIVER_SHARE) - DRIVER_BYTES))),
            weights=self.weight_bytes_per_gpu,
            extra_weights=round(self._expert_padding_bytes + ACTIVATION_BYTES * model.vision_params / self.tp),
            activations=max(forward, sampler) + WORKSPACE_BYTES + buffers * (self.stage_gpus > 1),
        )
