"""Sets the cost model's matrix and attention terms beside timings of real kernels.

Usage: python -m experiments.kernels.compare [--timings FOLDER --gpu NAME] [--nvidia FOLDER]
"""

import argparse
import csv
from collections.abc import Callable, Iterator
from functools import cache, partial
from math import log
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from servesim import Scenario, simulate

OUR_TIMINGS = Path(__file__).parent / "h200"
# Each GPU and engine, with its folder of timings.
NVIDIA_SYSTEMS = {
    ("h100-sxm", "vllm"): "h100_sxm/vllm/0.12.0",
    ("h200", "vllm"): "h200_sxm/vllm/0.12.0",
    ("h200", "sglang"): "h200_sxm/sglang/0.5.6.post2",
    ("h200", "trtllm"): "h200_sxm/trtllm/1.2.0rc5",
    ("b200", "trtllm"): "b200_sxm/trtllm/1.2.0rc5",
    ("a100-sxm-80gb", "trtllm"): "a100_sxm/trtllm/1.0.0",
    ("l40s", "trtllm"): "l40s/trtllm/1.0.0",
}
DTYPES = {"bf16": "float16", "fp8": "fp8", "int4": "int4_wo"}
# The least work at which a kernel's fixed latency, which is another term, is a small part of its time.
FEWEST_CACHED_TOKENS, FEWEST_PROMPT_TOKENS = 2**17, 2**13

Row = dict[str, str]


class System(NamedTuple):
    gpu: str
    engine: str
    folder: Path

    def rows(self, table: str, **wanted: object) -> list[Row]:
        """A column that the table lacks matches anything."""
        rows = _read(self.folder / f"{table}_perf.txt")
        return [row for row in rows if all(row.get(key, str(value)) == str(value) for key, value in wanted.items())]

    def pool(self, model: str, **dtypes: str) -> Any:
        pools = {"main": {"gpu": self.gpu, "engine": self.engine}}
        workload = {"concurrency": 1, "num_requests": 1, "input_tokens": 1, "output_tokens": 1}
        return simulate(Scenario.from_data({"model": model, "pools": pools, "workload": workload, **dtypes})).pools[0]


@cache
def _read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _term_ms(pool: Any, term: str, *work: float) -> float:
    return float(1e3 * pool.cost.terms_s(*work)[pool.cost.term_names.index(term)])


def matrices(dtype: str, tokens: int, system: System) -> Iterator[float]:
    """Each matrix is scaled by its size from the nearest shape that was timed."""

    def product_ms(kind: str, inputs: int, outputs: int, rows: int) -> float:
        timed = system.rows("gemm", gemm_dtype=DTYPES[kind], m=rows)
        row = min(timed, key=lambda row: abs(log(int(row["k"]) / inputs)) + abs(log(int(row["n"]) / outputs)))
        return float(row["latency"]) * inputs * outputs / (int(row["k"]) * int(row["n"]))

    if system.rows("gemm", gemm_dtype=DTYPES[dtype], m=tokens):
        pool = system.pool("llama-3.1-8b", weight_dtype=dtype)
        model = pool.shard.model
        hidden, width, fused = model.hidden_size, model.mlp_width, model.hidden_size + model.attention.kv_values()
        shapes = (hidden, fused), (hidden, hidden), (hidden, 2 * width), (width, hidden)
        measured_ms = model.layers * sum(product_ms(dtype, *shape, tokens) for shape in shapes)
        measured_ms += product_ms("bf16", hidden, model.vocab_size, 1)
        yield _term_ms(pool, "matrices", 0, 0, tokens, 1, 0, 0) / measured_ms


def _attention(table: str, model: str, dtype: str, system: System) -> Iterator[tuple[Any, Row, float]]:
    """The timings of this model's heads, each with its time over all layers."""
    pool = system.pool(model, kv_dtype=dtype)
    shape = pool.shard.model.attention
    heads = {"num_heads": shape.heads, "num_key_value_heads": shape.kv_heads, "head_dim": shape.head_dim}
    rows = system.rows(table, kv_cache_dtype=DTYPES[dtype], window_size=0, **heads)
    for row in [row for row in rows if row["attn_dtype"] == DTYPES[dtype]] or rows:
        yield pool, row, shape.layers * float(row["latency"])


def decoding(model: str, dtype: str, system: System) -> Iterator[float]:
    for pool, row, measured_ms in _attention("generation_attention", model, dtype, system):
        batch, context = int(row["batch_size"]), int(row["isl"]) + int(row["step"])
        if batch * context >= FEWEST_CACHED_TOKENS and context >= 1000:
            yield _term_ms(pool, "attention", batch, batch * context, 0, 0, 0, 0) / measured_ms


def prefill(model: str, dtype: str, prompt: int, system: System) -> Iterator[float]:
    for pool, row, measured_ms in _attention("context_attention", model, dtype, system):
        batch = int(row["batch_size"])
        if int(row["isl"]) == prompt and (tokens := batch * prompt) >= FEWEST_PROMPT_TOKENS:
            yield _term_ms(pool, "attention", 0, 0, tokens, batch, 0, tokens * (prompt + 1) / 2) / measured_ms


CASES: dict[str, Callable[[System], Iterator[float]]] = {
    **{f"Matrices, {kind}, batch {n:,}": partial(matrices, kind, n) for kind in DTYPES for n in (16, 256, 8192)},
    **{f"Decode attention, {kind}": partial(decoding, "llama-3.1-8b", kind) for kind in ("bf16", "fp8")},
    **{f"Prefill attention, bf16, {n:,}": partial(prefill, "llama-3.1-8b", "bf16", n) for n in (1024, 4096, 16384)},
    "Prefill attention, fp8, 16,384": partial(prefill, "llama-3.1-8b", "fp8", 16384),
    "Prefill attention, heads of 64, 16,384": partial(prefill, "llama-3.2-1b", "bf16", 16384),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timings", type=Path, default=OUR_TIMINGS, help="a folder that measure.py wrote")
    parser.add_argument("--gpu", default="h200", help="the GPU that those were timed on")
    parser.add_argument("--nvidia", type=Path, help="adds systems/data of the package aiconfigurator 0.5.0")
    arguments = parser.parse_args()
    systems = {f"{arguments.gpu}, PyTorch": System(arguments.gpu, "vllm", arguments.timings)}
    if arguments.nvidia:
        systems |= {", ".join(key): System(*key, arguments.nvidia / folder) for key, folder in NVIDIA_SYSTEMS.items()}
    if missing := [system.folder for system in systems.values() if not system.folder.is_dir()]:
        parser.error(f"there is no folder {missing[0]}")
    print(f"| Our time / measured | {' | '.join(systems)} |")
    print("|---|" + "--:|" * len(systems))
    for name, case in CASES.items():
        cells = [f"{median(ratios):.2f}" if (ratios := list(case(system))) else "" for system in systems.values()]
        if any(cells):
            print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
