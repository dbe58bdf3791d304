"""Times every built-in path beside the default, at two sizes. docs/performance.md gives the method.

Usage: python -m experiments.breadth [--only WORD ...] [--requests N]
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any, NamedTuple

import polars as pl

from experiments.speed import time_process
from experiments.trace_loading import CASES as TRACE_FORMS
from servesim import Scenario, capacity, catalogue, compare, plan, save_result, simulate, sweep, variants

MOST_TIMES_DEFAULT, MOST_GROWTH, MOST_MB = 5, 12, 500
REPEATS = 3
DEFAULT = {
    "model": "llama-3.1-8b",
    "pools": {"main": {"gpu": "h100-sxm", "replicas": 4}},
    "workload": {
        "rate": 40,
        "input_tokens": {"dist": "lognormal", "median": 700, "sigma": 0.8, "max": 7000},
        "output_tokens": {"dist": "exponential", "mean": 220, "max": 1000},
    },
    "slo": {"ttft_ms": 1000, "tpot_ms": 50},
}
POOL = "pools.main."
CHATS = {"workload.turns": 4, "workload.think_s": 5, "workload.system_prompt_tokens": 500}
TENANTS = {
    "workload": {
        "tenants": {
            f"t{number}": DEFAULT["workload"] | {"rate": 1e4, "priority": number % 3}  # type: ignore[operator]
            for number in range(10)
        }
    }
}


class Case(NamedTuple):
    name: str
    overrides: dict[str, Any]
    scale: int = 1
    """Times the usual number of requests."""


def cases() -> Iterator[Case]:
    names = catalogue()
    yield from (Case(f"policy `{name}`", {POOL + "scheduler.policy": name}) for name in names["policies"])
    yield Case("policy of hooks", {POOL + "scheduler.policy": f"{Path(__file__).with_name('hooked.py')}:Hooked"})
    for name in names["routers"]:
        fleet = {"router": name, POOL + "replicas": 1000, "workload.rate": 10_000}
        shares_prefixes = name in ("session_affinity", "prefix_aware")
        yield Case(f"router `{name}`, 1,000 replicas", fleet | (CHATS if shares_prefixes else {}))
    for name in names["orders"]:
        yield Case(f"order `{name}`, all waiting", TENANTS | {POOL + "scheduler.order": name, POOL + "replicas": 1}, 5)
    yield Case("cost `ideal`", {POOL + "cost.kind": "ideal"})
    yield Case("cost `linear`", {POOL + "cost": {"kind": "linear", "step_ms": 8, "token_ms": 0.03}})
    yield Case("model with experts", {"model": "qwen3-30b-a3b", POOL + "dp": 2, POOL + "ep": 2})
    yield Case("model with windows", {"model": "gpt-oss-20b"})
    yield Case("model in a pipeline", {"model": "qwen3-32b", POOL + "pp": 4, POOL + "tp": 2})
    sides = {role: {"gpu": "h100-sxm", "role": role, "replicas": 2} for role in ("prefill", "decode")}
    yield Case("load disaggregated", {"pools": sides})
    yield Case("load in a closed loop", {"workload.concurrency": 256})
    yield Case("load short of memory", {"workload.concurrency": 256, POOL + "kv_cache.num_blocks": 2000})
    yield Case("load of conversations", CHATS)
    yield Case("load of long outputs", {"workload.output_tokens": 8000, "workload.rate": 0.5})
    yield Case(
        "load of 100,000-token prompts, cached", {"workload.system_prompt_tokens": 100_000, "workload.rate": 0.5}
    )
    drafts = {"num_speculative_tokens": 3, "acceptance_rate": 0.7}
    yield Case("feature speculation", {POOL + "speculative": drafts})
    yield Case("feature offload", CHATS | {POOL + "kv_cache": {"num_blocks": 8000, "offload": {"cpu_gb": 100}}})
    guards = {"admission": {"max_queued": 8, "shed": True}, "client": {"timeout_s": 20, "retries": 1}}
    yield Case("feature overload control", guards | {"workload.rate": 120})
    yield Case("feature autoscaling", {POOL + "autoscale": {"max_replicas": 8, "target": 20, "cooldown_s": 30}})
    yield Case("feature failures", {POOL + "failures": {"mtbf_s": 100, "recovery_s": 10}, "client.retries": 2})


def scenario_of(overrides: dict[str, Any], requests: int) -> Scenario:
    return Scenario.from_data(DEFAULT).with_overrides(overrides).with_overrides({"workload.num_requests": requests})


def quickest_s(*jobs: Callable[[], object]) -> list[float]:
    """CPU seconds. The jobs take turns, and other work on the machine only adds time, so the quickest run counts."""
    times = []
    for job in jobs * REPEATS:
        began = process_time()
        job()
        times.append(process_time() - began)
    return [min(times[place :: len(jobs)]) for place in range(len(jobs))]


def trace_cases(folder: Path, requests: int) -> Iterator[tuple[str, list[Scenario], int]]:
    for name, form in TRACE_FORMS.items():
        scenarios = []
        for count in (requests // 10, requests):
            table = simulate(scenario_of({}, count)).requests.select("arrival_s", "input_tokens", "output_tokens")
            form.write(table.with_columns(pl.col("arrival_s").round(6)), path := folder / f"{name} {count}")
            scenarios.append(Scenario.from_data(DEFAULT | {"workload": {"trace": path}}))
        yield f"trace {name}", scenarios, requests


def engine_rows(requests: int, wanted: Callable[[str], bool], folder: Path) -> Iterator[str]:
    yield "| Path | Requests | Time a request, over the default's | Ten times the requests |\n|---|--:|--:|--:|"
    default = partial(simulate, scenario_of({}, requests))
    sized = [
        (
            name,
            [scenario_of(overrides, count) for count in (requests * scale // 10, requests * scale)],
            requests * scale,
        )
        for name, overrides, scale in cases()
    ]
    for name, scenarios, count in [*sized, *trace_cases(folder, requests)]:
        if wanted(name):
            default_s, small_s, large_s = quickest_s(default, *(partial(simulate, each) for each in scenarios))
            times, growth = large_s / count / (default_s / requests), large_s / small_s
            marks = ["**" if over else "" for over in (times > MOST_TIMES_DEFAULT, growth > MOST_GROWTH)]
            yield f"| {name} | {count:,} | {marks[0]}{times:.1f}{marks[0]} | {marks[1]}{growth:.1f}{marks[1]} |"


def command_rows(requests: int, wanted: Callable[[str], bool], folder: Path) -> Iterator[str]:
    """Wall time, since studies use every core."""
    rates, policies = {"workload.rate": [20, 40, 60, 80]}, {POOL + "scheduler.policy": ["continuous", "sglang"]}
    commands: dict[str, tuple[list[str], Callable[[Scenario], object]]] = {
        "run": ([], simulate),
        "run --out": (["--overwrite"], lambda s: save_result(simulate(s), folder / "api", overwrite=True)),
        "compare": (["--vary", "policy=continuous,sglang"], lambda s: compare(variants(s, policies))),
        "sweep": (["--vary", "rate=20,40,60,80"], lambda s: sweep(s, rates)),
        "capacity": ([], capacity),
        "plan": ([], plan),
    }
    small, large = sizes = requests // 20, requests
    yield f"| Command | CLI, {small:,} requests | API | CLI, {large:,} requests | API |\n|---|--:|--:|--:|--:|"
    for name in filter(lambda name: wanted(f"command {name}"), commands):
        (flags, function), seconds = commands[name], []
        for count in sizes:
            scenario, path = scenario_of({}, count), folder / "scenario.yaml"
            path.write_text(json.dumps(scenario.as_data()))
            words = [*name.split(), *([str(folder / "cli")] if name.endswith("--out") else []), str(path), *flags]
            run = partial(subprocess.run, [sys.executable, "-m", "servesim", *words], check=True, capture_output=True)
            seconds += [_wall_s(run), _wall_s(partial(function, scenario))]
        yield f"| `{name}` | {' | '.join(f'{each:.2f} s' for each in seconds)} |"


def memory_row(folder: Path) -> str:
    (path := folder / "million.yaml").write_text(json.dumps(scenario_of({}, 10**6).as_data()))
    seconds, peak_mb, _ = time_process([sys.executable, "-m", "servesim", "run", str(path), "--json"], "completed")
    return f"A million requests: {seconds:.0f} s, and {peak_mb:.0f} MB at the peak against a limit of {MOST_MB}."


def _wall_s(job: Callable[[], object]) -> float:
    began = perf_counter()
    job()
    return perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="words of the rows' names, `command` or `million`")
    parser.add_argument("--requests", type=int, default=20_000)
    arguments = parser.parse_args()

    def wanted(name: str) -> bool:
        return any(word in name for word in arguments.only)

    with TemporaryDirectory() as folder:
        if wanted("million"):  # First, since a child's peak is at least that of the process which starts it.
            print(memory_row(Path(folder)), end="\n\n", flush=True)
        for rows in (engine_rows, command_rows):
            for row in rows(arguments.requests, wanted, Path(folder)):
                print(row, flush=True)
            print()


if __name__ == "__main__":
    main()
