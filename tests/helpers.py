"""Small scenarios whose answers can be worked out by hand: every step takes 10 ms unless a test says otherwise."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from servesim import Scenario, simulate

TEN_MS = {"kind": "linear", "step_ms": 10}
ONE_REQUEST = {"rate": 1, "num_requests": 1, "input_tokens": 1, "output_tokens": 1}

SMALL = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 4, "intermediate_size": 64}
SMALL |= {"vocab_size": 99, "max_position_embeddings": 4096}
# 128 bytes of KV a token in each layer, and so 2,048 a block.
WINDOWS = {"num_key_value_heads": 2, "sliding_window": 16, "sliding_window_pattern": 4}
ALL_WINDOWS = {"sliding_window": 24}
# One attention layer. Each of the three others keeps 2 x 16 x 16 x 2 = 1,024 bytes: a block and a half in all.
STATE = {"num_key_value_heads": 2, "full_attention_interval": 4, "linear_conv_kernel_dim": 1}
STATE |= {
    f"linear_{name}": size
    for name, size in [("num_value_heads", 2), ("num_key_heads", 1), ("key_head_dim", 16), ("value_head_dim", 16)]
}


def pool(role="both", replicas=1, cost=TEN_MS, num_blocks=10_000, block_size=16, prefix_caching=False, **scheduler):
    kv_cache = {"num_blocks": num_blocks, "block_size": block_size, "prefix_caching": prefix_caching}
    return {
        "gpu": "h100-sxm",
        "role": role,
        "replicas": replicas,
        "cost": cost,
        "kv_cache": kv_cache,
        "scheduler": scheduler,
    }


def scenario(workload, main=None, **top):
    return Scenario.from_data({"model": "llama-3.1-8b", "pools": {"main": main or pool()}, "workload": workload, **top})


def replay(requests, main=None, *, leap=True, hash_block_tokens=None, **top):
    """Requests are (arrival in ms, input tokens, output tokens), and optionally a mapping of other columns."""
    with TemporaryDirectory() as folder:
        trace = Path(folder, "trace.jsonl")
        rows = (
            {"arrival_s": ms / 1e3, "input_tokens": prompt, "output_tokens": output, **dict(*other)}
            for ms, prompt, output, *other in requests
        )
        trace.write_text("\n".join(map(json.dumps, rows)))
        workload = {"trace": trace, "hash_block_tokens": hash_block_tokens}
        return simulate(scenario(workload, main, **top), steps=True, leap=leap)


def ms(column):
    return [None if seconds is None else round(seconds * 1e3, 6) for seconds in column]


def disaggregated(transfer_ms_per_16_tokens=5, first_token_from="decode", prefill=None, decode=None, latency_ms=0):
    link = {
        "gb_per_s": 16 * 131_072 / 1e6 / transfer_ms_per_16_tokens,
        "latency_ms": latency_ms,
        "first_token_from": first_token_from,
    }
    return {"pools": {"p": pool("prefill", **prefill or {}), "d": pool("decode", **decode or {})}, "kv_transfer": link}
