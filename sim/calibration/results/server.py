"""What a flat result says of the server that it measured. Of the tools, only SGLang lists its settings."""

from sim.calibration.results.record import Record
from sim.calibration.results.traffic import stated

_COLUMNS = ("weight_dtype", "kv_dtype", "pp", "dp", "ep", "replicas", "prefill_replicas", "prefill_tp")


def stated_server(record: Record) -> dict[str, str]:
    return _sglang_server(record.part("server_info")) | stated(
        model=record.text("model", "model_id", "server_info.model_path"),
        engine=record.text("engine"),  # `backend` names only the client's protocol.
        gpu=record.text("gpu", "gpu_type", "gpu_name"),
        tp=record.text("tp", "tp_size", "tp_degree", "tensor_parallel", "tensor_parallel_size"),
        **{column: record.text(column) for column in _COLUMNS},
    )


def speculated(record: Record) -> bool | None:
    if record.get("spec_decode_acceptance_length", "accept_length", "server_info.speculative_algorithm"):
        return True
    return False if record.get("server_info.tp_size") else None


def sglang_limits(record: Record) -> dict[str, int]:
    """For each rank. The server lists its chunk already divided among them, and as -1 if it does not chunk."""
    server = record.part("server_info")
    sequences, is_chunked = server.count("max_running_requests"), server.text("chunked_prefill_size") != "-1"
    limits = {
        "max_num_seqs": sequences and max(1, sequences // _attention_ranks(server)),
        "max_num_batched_tokens": is_chunked and server.count("chunked_prefill_size"),
    }
    return {key: limit for key, limit in limits.items() if limit}


def _sglang_server(server: Record) -> dict[str, str]:
    if not (gpus := server.count("tp_size")):
        return {}
    ranks = _attention_ranks(server)
    return stated(
        engine="sglang",
        tp=str(gpus // ranks),
        dp=str(ranks),
        pp=server.text("pp_size"),
        ep=server.text("ep_size"),
        mixed_chunk=server.text("enable_mixed_chunk"),
        scheduler_recv_interval=server.text("scheduler_recv_interval"),
        replicas=server.text("dp_size") if (server.count("dp_size") or 1) > ranks else None,
        weight_dtype="fp8" if server.text("quantization") == "fp8" else None,
        kv_dtype="fp8" if (server.text("kv_cache_dtype") or "").startswith("fp8") else None,
    )


def _attention_ranks(server: Record) -> int:
    """They share its `tp_size` GPUs. Without that switch, its `dp_size` counts whole replicas."""
    return (server.get("enable_dp_attention") and server.count("dp_size")) or 1
