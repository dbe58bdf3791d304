from math import inf

from pydantic import Field

from schedulers import base
from schedulers.policies.prefill_first import PrefillFirst
from schedulers.policy import Policy
from schedulers.sequence import Sequence
from schedulers.step import Step

# The defaults of SGLang 0.4.
FIRST_RATIO = 0.7
LEAST_RATIO = FIRST_RATIO * 0.14
DECAY_STEPS = 600
RETRACT_MARGIN_TOKENS = 20
LONGEST_ESTIMATE = 4096


class SGLang(PrefillFirst):
    """SGLang's default: chunks of prompts go first, admitted while an estimate of future KV use fits.

    Running sequences are expected to use a share of their remaining `max_tokens`. The share decays as they decode,
    and is set anew when memory runs out. Departures: `max_tokens` is the true output length, as in benchmarks that
    ignore end-of-sequence; the cache is vLLM's, not a radix tree of tokens; and only as many sequences are retracted
    as the next step needs.
    """

    class Options(base.Options):
        mixed_chunk: bool = Field(False, description="Decode beside the chunks of prompts, as --enable-mixed-chunk.")
        scheduler_recv_interval: int = Field(1, ge=1, description="The decode steps between looks for new requests.")

    options: Options
    oracle = True
    chunks_prefills = True

    def start(self) -> None:
        self.ratio, self.ratio_set_at = FIRST_RATIO, 0
        self.final_lengths = 0  # Summed over the running sequences, which saves a look at each of them.
        self.counts_from, self.looked_s, self.has_prefilled = 0, inf, False

    def plan(self, step: Step) -> None:
        steps_to_look = self._look(step) if self.options.scheduler_recv_interval > 1 else 0
        if self.options.mixed_chunk:
            Policy.plan(self, step)
        else:
            super().plan(step)
        if steps_to_look:
            self.has_prefilled = bool(step.prefilling)
            step.hold(steps_to_look if step.waiting else None)
        if step.preempted and step.num_running:
            generated = sum(seq.generated + RETRACT_MARGIN_TOKENS for seq in step.running)
            self.ratio = min(1, generated / sum(map(self.output_tokens, step.running)))
            self.ratio_set_at = step.decode_steps

    def admit(self, seq: Sequence, step: Step) -> bool:
        if step.num_running and not step.blocks_held(seq):
            if seq.queued_s > self.looked_s:
                return False
            decay = (FIRST_RATIO - LEAST_RATIO) * (step.decode_steps - self.ratio_set_at) / DECAY_STEPS
            expected = max(LEAST_RATIO, self.ratio - decay) * self._all_to_come(step)
            blocks_for = self.limits.blocks_for
            needed = blocks_for(seq.length + self._to_come(seq)) - blocks_for(step.cached_tokens(seq))
            if (step.free_blocks - needed) * self.limits.block_size <= expected:
                return False
        self.final_lengths += seq.input_tokens + self.output_tokens(seq)
        return True

    def victim(self, step: Step) -> Sequence:
        seq = min(reversed(step.running), key=lambda seq: (seq.generated, -seq.input_tokens))
        self.finished(seq)
        return seq

    def finished(self, seq: Sequence) -> None:
        self.final_lengths -= seq.input_tokens + self.output_tokens(seq)

    def _look(self, step: Step) -> int:
        """Takes in new requests if it is time to, as it is after a prefill. Returns the steps until the next time."""
        if self.has_prefilled or not step.num_running:
            self.counts_from = step.decode_steps
        interval = self.options.scheduler_recv_interval
        if not (since := (step.decode_steps - self.counts_from) % interval):
            self.looked_s = step.now_s
        return interval - since

    def _to_come(self, seq: Sequence) -> int:
        return min(self.output_tokens(seq) - seq.generated, LONGEST_ESTIMATE)

    def _all_to_come(self, step: Step) -> int:
        if self.output_tokens() > LONGEST_ESTIMATE:
            return sum(map(self._to_come, step.running))
        lengths = step.context_tokens + step.num_running + sum(seq.uncomputed - 1 for seq in step.prefilling)
        return self.final_lengths - lengths
