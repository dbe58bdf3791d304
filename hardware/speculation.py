"""Speculative decoding: a pool's `speculative` section, and what drafting and verifying cost in time and memory."""

from dataclasses import dataclass, replace
from typing import Self

from pydantic import Field

from hardware.base import Settings
from hardware.cost import StepCost
from hardware.model import Model, StateLayers
from hardware.model_config import find_model
from hardware.shard import Shard
from hardware.wrapped_cost import WrappedCost

DRAFT_KINDS = ("heads", "free")


class SpeculativeConfig(Settings):
    num_speculative_tokens: int = Field(ge=1, le=64, description="Tokens drafted for each sequence at each step.")
    acceptance_rate: float = Field(
        ge=0, le=1, description="The chance that a drafted token is accepted, if all before it were."
    )
    draft: str = Field("heads", description="`heads` (one extra layer, as in EAGLE or MTP), `free`, or a draft model.")
    draft_ms: float = Field(0, ge=0, le=1e7, description="More time for each step that drafts.")

    @property
    def mean_acceptance_length(self) -> float:
        """The tokens that a step yields for a sequence, on average: its accepted drafts, and one more."""
        return sum(self.acceptance_rate**place for place in range(self.num_speculative_tokens + 1))


@dataclass(frozen=True)
class Draft:
    """What proposes the tokens. It runs on the GPUs of the pipeline's last stage, once for each token."""

    shard: Shard
    weight_bytes_per_gpu: int

    @classmethod
    def of(cls, config: SpeculativeConfig, target: Shard) -> Self | None:
        kind = config.draft.strip().lower()
        if kind == "free":
            return None
        if kind == "heads":
            shard = replace(target, model=_one_layer(target.model), pp=1)
            return cls(shard, shard.weight_bytes_per_gpu - round(shard.table_bytes))  # It shares those.
        model = find_model(config.draft)
        shard = Shard(
            model, target.gpu, model.weight_dtype, target.kv_dtype, target.tp if model.splits_over(target.tp) else 1
        )
        return cls(shard, shard.weight_bytes_per_gpu)


def _one_layer(model: Model) -> Model:
    routed = min(1, model.experts.layers)
    return replace(
        model,
        layers=1,
        attention=replace(model.attention, layers=1, windowed_layers=0),
        mlp_layers=1 - routed,
        experts=replace(model.experts, layers=routed),
        state=StateLayers(),
    )


class SpeculativeCost(WrappedCost):
    """Outside attention and the host's bookkeeping, every drafted token is computed and sampled like a decode."""

    def __init__(self, target: StepCost, config: SpeculativeConfig, draft: StepCost | None, draft_copies: int) -> None:
        """`target` prices a shard of that `decode_width`. Each data-parallel rank has its own copy of a draft model."""
        super().__init__(target)
        self.term_names = (*target.term_names, "draft")
        self.drafted = config.num_speculative_tokens
        self.fixed_s = config.draft_ms / 1e3
        self.draft = draft
        self.draft_copies = draft_copies

    def terms_s(
        self, decodes: float, context: float, tokens: float, chunks: float, chunk_context: float, pairs: float
    ) -> tuple[float, ...]:
        prefill = tokens, chunks, chunk_context, pairs
        terms_s = list(self.inner.terms_s(decodes * (1 + self.drafted), context, *prefill))
        if "attention" in self.term_names:  # It goes by the sequence, which lives on one rank and in one microbatch.
            place = self.term_names.index("attention")
            terms_s[place] = self.inner.terms_s(decodes, context, *prefill)[place]
        draft_s = self._pass_s(decodes, context, *prefill)  # The first pass reads the prompts too.
        if decodes:
            draft_s += self.fixed_s + (self.drafted - 1) * self._pass_s(decodes, context, 0, 0, 0, 0)
        return *terms_s, draft_s

    def _pass_s(self, decodes: float, context: float, *prefill: float) -> float:
        """One pass of the draft on the busiest rank, without the host's work, which is done once a step."""
        if not self.draft:
            return 0
        decode_ways, prefill_ways = (min(self.draft_copies, max(1, count)) for count in (decodes, prefill[1]))
        work = decodes / decode_ways, context / decode_ways, *(amount / prefill_ways for amount in prefill)
        terms = zip(self.draft.term_names, self.draft.terms_s(*work), strict=True)
        return sum(seconds for name, seconds in terms if name not in ("host", "extra"))
