"""What a failed run says about the same replicas with other batch limits."""

from sim.studies.planning.space import Design, Shape
from sim.studies.running.trial import Verdict

_CLEARLY_OVER = 1.05
_KV_NEVER_FULL = 0.9


def must_fail_too(design: Design, failed: Design, run: Verdict) -> bool:
    """The two have the same shapes, but for their batch limits."""
    return run.summary is not None and (_is_as_overloaded(design, failed, run) or _runs_the_same(design, failed, run))


def _is_as_overloaded(design: Design, failed: Design, run: Verdict) -> bool:
    """A load factor takes batches to be full, so limits lower it only by as much as they make batches larger."""
    assert run.summary
    if len(design.shapes) > 1 or design.counts > failed.counts or run.summary.prefix_hit_rate:
        return False
    own, other = design.shapes[0].pool.limits, failed.shapes[0].pool.limits
    gain = max(1, own.max_num_seqs / other.max_num_seqs, own.max_num_batched_tokens / other.max_num_batched_tokens)
    if (run.summary.max_kv_usage or 0) > _KV_NEVER_FULL:  # More blocks also save recomputing what was preempted.
        gain *= max(1, own.num_blocks / other.num_blocks) ** 2
    return run.overloaded and (run.summary.load_factor or 0) > _CLEARLY_OVER * gain


def _runs_the_same(design: Design, failed: Design, run: Verdict) -> bool:
    summary = run.summary
    assert summary

    def is_unaffected(shape: Shape, other: Shape) -> bool:
        own, was = shape.pool.limits, other.pool.limits
        kv_usage = getattr(summary, f"pool_{other.pool.name}_max_kv_usage", summary.max_kv_usage) or 0
        return shape is other or (
            (shape.pool.policy.name, own.max_num_batched_tokens) == ("continuous", was.max_num_batched_tokens)
            and own.role != "prefill"
            and run.most_on_a_replica <= min(own.max_num_seqs, was.max_num_seqs)
            and kv_usage * was.num_blocks < _KV_NEVER_FULL * min(own.num_blocks, was.num_blocks)
        )

    is_plain = not (summary.failed or summary.prefix_hit_rate or design.shapes[0].scenario.has_operations)
    return (
        is_plain
        and design.counts == failed.counts
        and all(map(is_unaffected, design.shapes, failed.shapes, strict=False))
    )
