"""What the publishers' own scripts add to the measured table. docs/cost-model.md gives the sources."""

import json

Row = dict[str, str]

AIC_SPARE_TOKENS = 1500


def as_stated(row: Row) -> Row:
    return row


def as_launched(row: Row) -> Row:
    """With settings that the row leaves out, or that it states although the server did not follow them."""
    match row["source"], row["gpu"], row["engine"]:
        case "llmd-pd", _, _ if row["prefill_replicas"]:  # The router had no prefill profile, so every pod did both.
            replicas = str(int(row["replicas"]) + int(row["prefill_replicas"]))
            settings = {"replicas": replicas, "prefill_replicas": "", "max_num_batched_tokens": "8192"}
        case "llmd-pd", _, _:  # Behind a plain Kubernetes Service.
            settings = {"gpu_memory_utilization": "0.95", "router": "random", "max_num_batched_tokens": "8192"}
        case "inferencemax-70b", "h100-sxm", _:  # The file that asked for fp8 was never read.
            settings = {"kv_dtype": "bf16"}
        case "inferencemax-70b", _, _ if "batch_wait_timeout_iters" in row["note"]:
            settings = {"options": json.dumps({"batch_wait_timeout_iters": 20, "batch_wait_max_tokens_ratio": 0.9})}
        case "inferencex", _, _ if "scheduler_recv_interval" in row["note"]:
            settings = {"options": json.dumps({"scheduler_recv_interval": 10 if int(row["concurrency"]) < 16 else 30})}
        case "aic-silicon", _, "trtllm":
            settings = {"num_requests": str(min(20 * int(row["concurrency"]), 2000))}
            if row["model"] == "Qwen/Qwen3-32B":  # Its largest loads did not queue, and could not fit in 16 bits.
                settings["kv_dtype"] = "fp8"
        case _:
            return row
    return row | settings | {"id": f"{row['id']} as launched"}


def as_guessed(row: Row) -> Row:
    """Also with the token budget that NVIDIA's tool deploys, which its runs may not have used. No fit uses it."""
    if row["source"] != "aic-silicon":
        return as_launched(row)
    budget = round(float(row["input_tokens"])) + int(row["concurrency"]) + AIC_SPARE_TOKENS
    options = {"mixed_chunk": True} if row["engine"] == "sglang" else {}
    settings = {"max_num_batched_tokens": str(budget), "options": json.dumps(options)}
    return as_launched(row) | settings | {"id": f"{row['id']} as guessed"}
