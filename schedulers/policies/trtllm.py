from itertools import islice

from pydantic import Field

from schedulers import base
from schedulers.policy import Policy
from schedulers.sequence import Sequence
from schedulers.step import Step


class TensorRTLLM(Policy):
    """TensorRT-LLM's default: in-flight batching of whole prompts that never evicts (GUARANTEED_NO_EVICT).

    A request starts only if there is room for its prompt and all its `max_tokens`. Departures: `max_tokens` is the
    true output length, as in benchmarks that ignore end-of-sequence; that room is counted as in use from the start;
    and a prompt too long to go beside the decodes is chunked, where TensorRT-LLM would refuse it or let the batch
    drain. With `chunked_prefill: false` it splits no prompt, and with `true` any.
    """

    class Options(base.Options):
        chunked_context: bool = Field(False, description="Split any prompt to fill a step, as enable_chunked_prefill.")
        batch_wait_timeout_iters: int = Field(0, ge=0, description="The most steps that prompts wait for others.")
        batch_wait_max_tokens_ratio: float = Field(
            0, ge=0, le=1, description="They wait only while they would fill less than this share of a step."
        )

    options: Options
    oracle = True
    waits_until: int | None = None

    def reserve(self, seq: Sequence) -> int:
        return seq.input_tokens + self.output_tokens(seq) - 1

    def admit(self, seq: Sequence, step: Step) -> bool:
        if seq.uncomputed > step.tokens_left and self._stays_whole(seq, step, step.tokens_left):
            return False
        return not (self.options.batch_wait_timeout_iters and self._waits_for_others(seq, step))

    def _stays_whole(self, seq: Sequence, step: Step, tokens_left: int) -> bool:
        """Whether it is too long for this step, and waits for one that takes it whole."""
        limits = self.limits
        if self.options.chunked_context or limits.asks_for_chunks:
            return False
        decoding = step.num_running - len(step.prefilling)
        room = (limits.max_num_batched_tokens - decoding * limits.decode_width) // (limits.ranks * limits.microbatches)
        return tokens_left < seq.uncomputed - step.cached_tokens(seq) <= room

    def _waits_for_others(self, seq: Sequence, step: Step) -> bool:
        if self.waits_until is None:
            self.waits_until = step.decode_steps + self.options.batch_wait_timeout_iters
        only_decodes = step.num_running and not step.prefilling and not step.blocks_held(seq)
        enough = self.options.batch_wait_max_tokens_ratio * self.limits.max_num_batched_tokens
        if only_decodes and step.decode_steps < self.waits_until and self._tokens_if_admitted(step) < enough:
            step.hold(self.waits_until - step.decode_steps)
            return True
        self.waits_until = None
        return False

    def _tokens_if_admitted(self, step: Step) -> int:
        """The step's tokens, with every prompt that could start in it."""
        left, blocks = step.tokens_left, step.free_blocks
        for seq in islice(step.waiting, step.free_slots):
            blocks -= self.limits.blocks_for(self.reserve(seq))
            if left <= 0 or blocks < 0 or self._stays_whole(seq, step, left):
                break
            left -= seq.uncomputed
        return self.limits.max_num_batched_tokens - left
