"""PagedAttention: the vLLM paper (Kwon et al., arXiv 2309.06180v1) against its own Orca baselines."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from experiments.landmarks import charts
from experiments.landmarks.lab import Keys, Lab, cost_through, model_file, one_pool, run
from experiments.landmarks.lengths import Lengths, with_means
from experiments.landmarks.tables import Beside, Cell, Experiment, Table, percent, times
from servesim import Scenario, simulate


class Server(NamedTuple):
    model: str
    gpu: str
    tp: int
    slots: int
    trace_s: float


LONGEST = 2048
SERVERS = {
    "13B": Server("opt-13b", "a100-sxm-40gb", 1, 15_728, 3600),
    "66B": Server("opt-66b", "a100-sxm-40gb", 4, 9_700, 3600),
    "175B": Server(model_file("opt-175b"), "a100-sxm-80gb", 8, 60_100, 900),
}
MEANS = {"ShareGPT": (161.31, 337.99), "Alpaca": (19.31, 58.45)}
STATIC, MAX, POW2, ORACLE, VLLM = SYSTEMS = "FasterTransformer", "Orca Max", "Orca Pow2", "Orca Oracle", "vLLM"

# Figure 2, in percent: holding tokens, reserved for later ones, internal fragmentation, and the rest.
SHARES = {MAX: (20.4, 13.3, 57.3, 8.9), POW2: (26.8, 17.9, 13.6, 41.6), ORACLE: (38.2, 25.2, None, 36.6), VLLM: (96.3,)}
# Figure 13: the rate, and the mean batch of each system but the first.
BATCHES = {"ShareGPT": (2, (7.00, 9.81, 13.62, 30.42)), "Alpaca": (30, (7.00, 43.24, 72.75, 132.44))}
# Derived from Figure 12: the requests a second at which each system's curve crosses THRESHOLD_S a token.
THRESHOLD_S = 0.5
SUSTAINED = {
    ("13B", "ShareGPT"): (0.23, 0.52, 0.77, 1.10, 1.93),
    ("66B", "ShareGPT"): (0.10, 0.20, 0.27, 0.40, 0.94),
    ("175B", "ShareGPT"): (0.11, 0.92, 1.28, 1.62, 2.38),
    ("13B", "Alpaca"): (2.55, 3.85, 16.1, 21.1, 28.1),
    ("66B", "Alpaca"): (1.26, 1.25, 6.29, 10.5, 18.7),
    ("175B", "Alpaca"): (0.87, 5.11, 17.1, 19.2, 20.2),
}
# Two points of each panel of Figure 12, both well before saturation: requests a second, and ms a token.
UNSATURATED = {
    ("13B", "ShareGPT"): ((0.2, 29.9), (1.25, 40.1)),
    ("66B", "ShareGPT"): ((0.1, 54.8), (0.6, 57.7)),
    ("175B", "ShareGPT"): ((0.5, 86.1), (1.75, 120.3)),
    ("13B", "Alpaca"): ((2, 31.0), (20, 52.0)),
    ("66B", "Alpaca"): ((0.1, 50.7), (13, 77.0)),
    ("175B", "Alpaca"): ((1.25, 87.7), (15, 138.8)),
}
# Figure 12a.
CURVES = {
    STATIC: {0.01: 0.0238, 0.05: 0.0434, 0.1: 0.1267, 0.15: 0.2548, 0.2: 0.2805, 0.25: 0.6371},
    MAX: {0.2: 0.0299, 0.3: 0.0314, 0.4: 0.0595, 0.5: 0.0823},
    POW2: {0.25: 0.0304, 0.5: 0.0397, 0.6: 0.0403, 0.75: 0.1168},
    ORACLE: {0.25: 0.0302, 0.5: 0.0329, 0.75: 0.0412, 0.9: 0.0849, 1.0: 0.1923, 1.1: 0.5016},
    VLLM: {1.0: 0.0371, 1.25: 0.0401, 1.75: 0.1126, 1.8: 0.1309, 1.9: 0.2397},
}
STEP_TIMES = DEFAULT, PAPERS = "default constants", "the paper's step times"
LOADS = (
    0.02,
    0.1,
    0.2,
    0.35,
    0.55,
    0.72,
    0.85,
    0.95,
    1.02,
    1.1,
    1.25,
    1.5,
    2,
    4,
)  # Of the most that a system can serve.
MOST_REQUESTS = 12_000
FLOOR_TOKENS = 10


def deployed(lab: Lab, size: str, system: str, lengths: tuple[Lengths, Lengths], cost: Keys) -> Scenario:
    server = SERVERS[size]
    scheduler: Keys = {"max_num_seqs": 256, "max_num_batched_tokens": 2560, "chunked_prefill": False}
    if system == STATIC:
        batch = server.slots // LONGEST
        scheduler = {"policy": "static", "max_num_seqs": batch, "max_num_batched_tokens": batch * LONGEST}
        scheduler["options"] = {"streaming": False}
    elif system != VLLM:
        scheduler |= {"policy": "orca", "options": {"reserve": system.removeprefix("Orca ").lower()}}
    kv_cache = {"num_blocks": server.slots // 16, "prefix_caching": False}
    pool = {"gpu": server.gpu, "tp": server.tp, "scheduler": scheduler, "kv_cache": kv_cache, "cost": cost}
    return one_pool(server.model, pool, {"trace": lab.trace(*lengths)})


def step_cost(size: str, data: str, step_times: str) -> Keys:
    return cost_through(*UNSATURATED[size, data], MEANS[data][1]) if step_times == PAPERS else {}


def lengths_of(data: str, count: int, shortest_output: int = 1) -> tuple[Lengths, Lengths]:
    floor, (mean_input, mean_output) = shortest_output - 1, MEANS[data]
    inputs, outputs = with_means(mean_input, mean_output - floor, LONGEST - 1 - floor, count)
    return inputs, outputs + floor


def _paced(scenario: Scenario, rate: float) -> Scenario:
    return scenario.with_overrides({"workload.arrivals": "poisson", "workload.rate": rate})


def memory(lab: Lab) -> Table:
    """Means over the steps of a saturated server, in which a request counts once for each token that it generates."""
    inputs, outputs = lengths = lengths_of("ShareGPT", lab.count(5000))
    asked = {
        MAX: np.full_like(inputs, LONGEST),
        POW2: (inputs + 2 ** np.ceil(np.log2(outputs))).clip(max=LONGEST),
        ORACLE: inputs + outputs,
    }
    rows = {}
    for system, published in SHARES.items():
        batch = run(deployed(lab, "13B", system, lengths, {}))["mean_batch_size"]
        parts = {"Holding tokens": inputs + outputs / 2}
        if system != VLLM:
            parts |= {"Reserved for later tokens": outputs / 2, "Never used": asked[system] - inputs - outputs}
        shares = {name: batch * np.average(t, weights=outputs) / SERVERS["13B"].slots for name, t in parts.items()}
        shares["Lost by the allocator, or free"] = 1 - np.sum(list(shares.values()))
        rows[system] = {
            name: percent(share, next(iter(published[i:]), None)) for i, (name, share) in enumerate(shares.items())
        }
    return Table("Share of KV memory", rows)


def batches(lab: Lab) -> Table:
    rows: dict[str, dict[str, Cell]] = {}
    for data, (rate, published) in BATCHES.items():
        lengths = lengths_of(data, lab.count(5000))
        for step_times in STEP_TIMES:
            row = rows[f"{data} at {rate} req/s, {step_times}"] = {}
            for system, batch in zip(SYSTEMS[1:], published, strict=True):
                scenario = deployed(lab, "13B", system, lengths, step_cost("13B", data, step_times))
                row[system] = Beside(run(_paced(scenario, rate))["mean_batch_size"], batch)
    return Table("Mean batch", rows)


def curve(lab: Lab, size: str, data: str, system: str, cost: Keys, shortest_output: int = 1) -> dict[str, float]:
    """The mean of latency over output length, in seconds, at rising rates until it passes the threshold."""

    def scenario(count: float) -> Scenario:
        return deployed(lab, size, system, lengths_of(data, max(300, lab.count(count)), shortest_output), cost)

    short, points = scenario(2000), {}
    most = run(short)["request_throughput"]
    # Near saturation the queue grows with the trace, so there it is as long as the paper's, up to MOST_REQUESTS.
    whole = short if system == STATIC else scenario(min(most * SERVERS[size].trace_s, MOST_REQUESTS))
    for load in LOADS if system == STATIC else LOADS[3:]:
        requests = simulate(_paced(whole if load > 0.9 else short, load * most)).requests
        latency_s = ((requests["finish_s"] - requests["arrival_s"]) / requests["output_tokens"]).to_numpy().mean()
        points[f"{load * most:.4g}"] = float(latency_s)
        if latency_s > THRESHOLD_S:
            break
    return points


def curves(lab: Lab, size: str, data: str) -> Table:
    rows = {f"{system}, {DEFAULT}": curve(lab, size, data, system, {}) for system in SYSTEMS}
    for system in SYSTEMS[1:]:
        rows[f"{system}, {PAPERS}"] = curve(lab, size, data, system, step_cost(size, data, PAPERS))
    rows[f"{STATIC}, {PAPERS}"] = rows[f"{STATIC}, {DEFAULT}"]  # It is another engine, so they say nothing of it.
    rows[f"{STATIC}, floored"] = curve(lab, size, data, STATIC, {}, FLOOR_TOKENS)
    return Table("Seconds a token, by requests a second", rows)


def gains(tables: Mapping[str, Table]) -> Table:
    rows = {}
    for (size, data), (_, *baselines, published) in SUSTAINED.items():
        for step_times in STEP_TIMES:
            *others, ours = (
                tables[f"{size} {data}"].crossing(f"{system}, {step_times}", THRESHOLD_S) for system in SYSTEMS[1:]
            )
            rows[f"{size} {data}, {step_times}"] = {"vLLM, req/s": Beside(ours, published)} | {
                f"Over {system}": times(ours / other, published / baseline)
                for system, other, baseline in zip(SYSTEMS[1:-1], others, baselines, strict=True)
            }
    return Table("Sustained rate", rows)


def static_gains(tables: Mapping[str, Table]) -> Table:
    """A static batch makes its shortest outputs wait for its longest, and the metric divides by those few tokens."""
    variants = {
        "Default constants": (DEFAULT, DEFAULT),
        "The paper's step times": (PAPERS, DEFAULT),
        f"And no output under {FLOOR_TOKENS} tokens in {STATIC}'s trace": (PAPERS, "floored"),
    }
    rows = {}
    for (size, data), (baseline, *_, published) in SUSTAINED.items():
        panel = tables[f"{size} {data}"]
        rows[f"{size} {data}"] = {
            name: times(
                panel.crossing(f"{VLLM}, {paged}", THRESHOLD_S) / panel.crossing(f"{STATIC}, {static}", THRESHOLD_S),
                published / baseline,
            )
            for name, (paged, static) in variants.items()
        }
    return Table(f"{VLLM} over {STATIC}", rows)


def shares(tables: Mapping[str, Table]) -> Figure:
    figure, (axes,) = charts.panels(1)
    table, left = tables["memory"], np.zeros(len(SHARES))
    for series, part in enumerate(table.columns):
        widths = [table.ours(system, part) if part in table.rows[system] else 0 for system in SHARES]
        axes.barh(list(SHARES), widths, left=left, label=part, **charts.bar_style(series))
        left += widths
    held = np.array([published[0] for published in SHARES.values()])
    axes.plot(held, list(SHARES), "D", color="black", markerfacecolor="white", label="Holding tokens, published")
    axes.set(xlabel="Share of KV memory, %", xlim=(0, 100))
    axes.invert_yaxis()
    figure.set_figheight(2.6)
    figure.legend(loc="outside upper center", ncols=5, fontsize=8)
    return figure


def latency(tables: Mapping[str, Table]) -> Figure:
    figure, both = charts.panels(2)
    for axes, step_times in zip(both, STEP_TIMES, strict=True):
        for series, system in enumerate(SYSTEMS):
            label = system if step_times == DEFAULT else None
            charts.simulated(axes, series, *tables["13B ShareGPT"].curve(f"{system}, {step_times}"), label)
            charts.published(axes, series, list(CURVES[system]), list(CURVES[system].values()))
        axes.set(xlim=(0, 3.9), ylim=(0, 0.7))
        charts.finish(axes, f"OPT-13B on ShareGPT, {step_times}", "Requests/s", "Latency / output length, s a token")
    return figure


RUNS = {"memory": memory, "batches": batches} | {
    f"{size} {data}": partial(curves, size=size, data=data) for size, data in SUSTAINED
}
EXPERIMENT = Experiment(RUNS, figures=(shares, latency), derived=(gains, static_gains))
