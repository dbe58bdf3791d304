"""Times matrix products and attention on an NVIDIA GPU, as tables that compare.py reads.

It needs PyTorch and nothing of ours, so it can be copied to a GPU's machine alone, and runs on Python 3.12 too.

Usage: python experiments/kernels/measure.py NEW_FOLDER
"""

import argparse
import csv
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, scaled_dot_product_attention

# Llama-3.1-8B's matrices as (inputs, outputs), and its heads. Llama-3.2-1B's differ only in size.
MATRICES, OUTPUT_HEAD = [(4096, 6144), (4096, 4096), (4096, 28672), (14336, 4096)], (4096, 128256)
HEADS, KV_HEADS = 32, 8
# Copies of the weights take turns, so that they come from memory, as a model's do, and not from the L2 cache.
COLD_BYTES = 2**29
# Long enough for the power limit to bring the clock down, as it does under load.
TIMED_MS = 400

Row = dict[str, object]


def normal(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def mean_ms(calls: Sequence[Callable[[], object]]) -> float:
    """The calls are replayed from a CUDA graph, which leaves out the host's time."""
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()

    def replay_ms(times: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(times):
            graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / times

    times = 1 + int(TIMED_MS / 5 / replay_ms(2))
    return median(replay_ms(times) for _ in range(5)) / len(calls)


def matrix(dtype: str, tokens: int, inputs: int, outputs: int) -> Row:
    values, multiply = normal(tokens, inputs), linear
    weights = [normal(outputs, inputs) for _ in range(1 + COLD_BYTES // (inputs * outputs))]
    if dtype == "fp8":
        one, fp8 = torch.ones((), device="cuda"), torch.float8_e4m3fn
        values, weights = values.to(fp8), [weight.to(fp8).t() for weight in weights]
        multiply = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=torch.bfloat16, use_fast_accum=True)
    latency = mean_ms([partial(multiply, values, weight) for weight in weights])
    return {"gemm_dtype": dtype, "m": tokens, "k": inputs, "n": outputs, "latency": latency}


def attention(batch: int, new: int, length: int, head_dim: int) -> Row:
    """The faster of PyTorch's two fused kernels."""
    keys, values = (normal(batch, KV_HEADS, length, head_dim) for _ in range(2))
    # Engines decode a group's heads as rows of one product, so that its KV is read once.
    queries = normal(batch, HEADS, new, head_dim) if new > 1 else normal(batch, KV_HEADS, HEADS // KV_HEADS, head_dim)
    call = partial(scaled_dot_product_attention, queries, keys, values, is_causal=new > 1, enable_gqa=new > 1)
    times = {}
    for backend in SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION:
        with sdpa_kernel(backend):
            times[backend.name] = mean_ms([call] * 4)
    heads = {"num_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": head_dim}
    shape = {"attn_dtype": "float16", "kv_cache_dtype": "float16", "batch_size": batch, "isl": length, "step": 0}
    return {**heads, **shape, **times, "latency": min(times.values())}


def matrices() -> Iterator[Row]:
    yield matrix("float16", 1, *OUTPUT_HEAD)
    for dtype, tokens, shape in product(("float16", "fp8"), (16, 64, 128, 256, 512, 1024, 2048, 8192), MATRICES):
        yield matrix(dtype, tokens, *shape)


def decoding() -> Iterator[Row]:
    for cached, length in product((2**17, 2**18, 2**19), (1024, 4096, 16384)):
        yield attention(cached // length, 1, length, 128)


def prefill() -> Iterator[Row]:
    for head_dim, length in product((128, 64), (1024, 4096, 16384)):
        yield attention(16384 // length, length, length, head_dim)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True)
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    for name, table in {"gemm": matrices, "generation_attention": decoding, "context_attention": prefill}.items():
        rows = list(table())
        with (folder / f"{name}_perf.txt").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main()
