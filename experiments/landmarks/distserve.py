"""The setups and results of DistServe (Zhong et al., arXiv 2401.09670v3; github.com/LLMServe/DistServe at 82831f1)."""

from typing import NamedTuple

import numpy as np

from experiments.landmarks.lab import Keys, Lab, model_file
from experiments.landmarks.lengths import Lengths, spread_evenly, with_mean, with_means, with_shape
from servesim import Scenario

SPLIT, BASELINE, SAME_ENGINE = "DistServe", "vLLM", "vLLM on DistServe's fit"
NVLINK_GB_PER_S, NETWORK_GB_PER_S = 300, 25 / 8


class Fit(NamedTuple):
    """In ms, a prefill takes a + b tokens + c sum(length^2), and a decode step d + e context + f batch."""

    a: float
    b: float
    c: float
    d: float
    e: float
    f: float

    def scaled(self, factor: float) -> Fit:
        return Fit(*(term * factor for term in self))

    def cost(self, pp: int = 1) -> Keys:
        """A prompt has length (length + 1) / 2 pairs. A pipeline's microbatches share the decode batch."""
        prefill = {"prefill_step_ms": self.a, "token_ms": self.b - self.c, "pair_ms": 2 * self.c}
        return {
            "kind": "linear",
            "step_ms": self.d,
            "context_token_ms": self.e / pp,
            "decode_token_ms": self.f / pp,
        } | prefill


# By engine, model and tp.
FITS = {
    ("vLLM", "opt-13b", 1): Fit(22.05, 0.1405, 8.08e-6, 23.48, 5.93e-4, 0.0607),
    ("DistServe", "opt-13b", 1): Fit(18.10, 0.1019, 7.12e-6, 19.93, 6.27e-4, 0.0385),
    ("DistServe", "opt-13b", 2): Fit(14.74, 0.0686, 2.45e-6, 13.29, 3.41e-4, 0.0630),
    ("vLLM", "opt-66b", 4): Fit(42.97, 0.2129, 4.60e-5, 39.58, 6.95e-4, 0.1358),
    ("DistServe", "opt-66b", 4): Fit(29.44, 0.1514, 8.32e-6, 30.76, 4.52e-4, 0.0633),
    ("DistServe", "opt-66b", 2): Fit(43.06, 0.2742, 2.25e-5, 48.29, 9.42e-4, 0.1276),
}
# The authors give none for vLLM on 175B, or for tp 3, so these scale 66B's at tp 4 by the weights on each GPU.
_OPT_175B = model_file("opt-175b")
FITS |= {
    (engine, _OPT_175B, tp): FITS[engine, "opt-66b", 4].scaled(175 / 66 * 4 / tp)
    for engine, tp in (("vLLM", 8), ("DistServe", 8), ("DistServe", 4), ("DistServe", 3))
}


class Layout(NamedTuple):
    """Each pool's tp and pp."""

    model: str
    prefill: tuple[int, int]
    decode: tuple[int, int]
    baseline: tuple[int, int]


class Published(NamedTuple):
    """Goodputs are requests a second a GPU, derived from the paper's curves. `tighter` is at the rate `at_rate`."""

    goodput: float
    baseline_goodput: float
    at_rate: float
    tighter: float


class Workload(NamedTuple):
    layout: Layout
    data: str
    ttft_ms: float
    tpot_ms: float
    requests_per_gpu: int
    """In each of the paper's runs, by evaluation/ae-scripts/e2e/_plot.py."""
    published: Published


MEANS = {"ShareGPT": (755.5, 200.3), "HumanEval": (171.3, 98.2), "LongBench": (1738.3, 90.7)}
# Lengths at every 5% from the shortest to the longest. ShareGPT's are of the 100 requests in the authors' log
# vllm-100-1.exp (commit 20a1633). HumanEval's are of all its problems in OPT's vocabulary, and have the paper's means.
PROMPTS = {
    "ShareGPT": (10, 54, 162, 316, 365, 450, 506, 572, 637, 748, 814, 870, 959, 1016, 1175, 1258, 1370, 1479, 1591,
                 1718, 2003),
    "HumanEval": (55, 70, 90, 99, 105, 115, 122, 130, 136, 141, 146, 159, 171, 182, 189, 202, 219, 254, 280, 336, 629),
}  # fmt: skip
OUTPUTS = {
    "ShareGPT": (2, 4, 6, 9, 13, 15, 21, 25, 34, 39, 55, 111, 169, 201, 239, 260, 291, 342, 469, 527, 894),
    "HumanEval": (9, 14, 19, 24, 32, 38, 42, 52, 61, 70, 79, 87, 96, 108, 115, 138, 152, 180, 196, 232, 514),
}
OUTPUTS["LongBench"] = OUTPUTS["ShareGPT"]  # An assumption: it too mixes short answers with long ones.
LONGEST_TOTAL, POPULATION = 2047, 2000
_13B = Layout("opt-13b", (2, 1), (1, 1), (1, 1))
_66B = Layout("opt-66b", (4, 1), (2, 2), (4, 1))
_175B = Layout(_OPT_175B, (3, 3), (4, 3), (8, 1))
WORKLOADS = {
    "13B ShareGPT": Workload(_13B, "ShareGPT", 250, 100, 100, Published(2.30, 0.500, 1.5, 1.74)),
    "66B ShareGPT": Workload(_66B, "ShareGPT", 2500, 150, 25, Published(0.955, 0.347, 0.75, 3.14)),
    "175B ShareGPT": Workload(_175B, "ShareGPT", 4000, 200, 25, Published(0.202, 0.101, 0.125, 1.77)),
    "66B HumanEval": Workload(_66B, "HumanEval", 125, 200, 50, Published(1.144, 0.200, 0.875, 1.35)),
    "66B LongBench": Workload(_66B, "LongBench", 15_000, 150, 25, Published(0.530, 0.125, 0.375, 12.59)),
}
# From Figures 8 and 9. Requests a second a GPU: the attainment of DistServe and of vLLM, in percent.
ATTAINMENT: dict[str, dict[float, tuple[float, float]]] = {
    "13B ShareGPT": {
        0.25: (100, 90), 0.5: (100, 90), 1: (99.7, 85), 1.5: (99.7, 81), 2: (93.7, 71), 2.5: (84.7, 68), 3: (74.7, 55),
    },
    "66B ShareGPT": {
        0.125: (100, 100), 0.25: (100, 97), 0.375: (98.5, 88), 0.5: (100, 81), 0.625: (98.5, 67), 0.75: (99, 58),
        0.875: (98, 51), 1: (85.5, 43),
    },
    "175B ShareGPT": {
        0.0625: (100, 98), 0.0937: (99.8, 93.5), 0.125: (99.2, 79), 0.1562: (99, 34), 0.1875: (96, 21),
        0.2187: (82.7, 15), 0.25: (74.5, 10),
    },
    "66B HumanEval": {
        0.125: (98.2, 91.5), 0.375: (97.2, 86.5), 0.625: (95.8, 79.5), 0.875: (94, 71), 1.125: (90.2, 65),
        1.375: (87, 56.5), 1.625: (78.5, 38), 2.125: (66.5, 28),
    },
    "66B LongBench": {
        0.0625: (100, 97), 0.125: (100, 90), 0.1875: (100, 82), 0.25: (99, 71), 0.375: (95, 44), 0.4375: (95.5, 38),
        0.5: (96, 32), 0.5625: (83.5, 23), 0.625: (58.5, 21),
    },
}  # fmt: skip


def pool(role: str, cost: Keys, tp: int = 1, pp: int = 1) -> Keys:
    return {
        "role": role,
        "gpu": "a100-sxm-80gb",
        "tp": tp,
        "pp": pp,
        "cost": cost,
        "kv_cache": {"gpu_memory_utilization": 0.95, "prefix_caching": False},
        "scheduler": {
            "policy": "prefill_first",
            "max_num_seqs": 1024,
            "max_num_batched_tokens": 16_384 if role == "both" else 8192,
        },
    }


def cluster(model: str, pools: list[Keys], workload: Keys, slo: Keys, gb_per_s: float = NVLINK_GB_PER_S) -> Scenario:
    link = {"gb_per_s": gb_per_s, "first_token_from": "prefill"}
    named = {each["role"]: each for each in pools}
    return Scenario.from_data({"model": model, "pools": named, "workload": workload, "slo": slo, "kv_transfer": link})


def lengths(data: str, *, exponential: bool = False) -> tuple[Lengths, Lengths]:
    mean_input, mean_output = MEANS[data]
    if exponential:
        return with_means(mean_input, mean_output, LONGEST_TOTAL, POPULATION)
    outputs, quantiles = (
        with_shape(spread_evenly(POPULATION, 1), mean_output, OUTPUTS[data]),
        spread_evenly(POPULATION, 2),
    )
    room = LONGEST_TOTAL - outputs
    if data in PROMPTS:
        return with_shape(quantiles, mean_input, PROMPTS[data]).clip(max=room), outputs
    return with_mean(quantiles, mean_input, room), outputs


def _sizes(name: str, system: str) -> dict[str, tuple[int, int]]:
    layout = WORKLOADS[name].layout
    return {"prefill": layout.prefill, "decode": layout.decode} if system == SPLIT else {"both": layout.baseline}


def gpus(name: str, system: str) -> int:
    return sum(tp * pp for tp, pp in _sizes(name, system).values())


def _deployed(name: str, system: str, load: Keys, *, fitted: bool = True, slowdown: float = 1) -> Scenario:
    workload, pools = WORKLOADS[name], []
    for role, (tp, pp) in _sizes(name, system).items():
        fit = FITS[BASELINE if system == BASELINE else SPLIT, workload.layout.model, tp].scaled(slowdown)
        if not fitted:
            pools.append(pool(role, {}, tp, pp))
        elif role == "prefill" and pp > 1:  # A formula prices whole passes, and a pipeline has pp of them under way.
            pools.append(pool(role, fit.cost(), tp) | {"replicas": pp})
            pools[-1]["kv_cache"]["num_blocks"] = 1024
        else:
            pools.append(pool(role, fit.cost(pp), tp, pp))
    return cluster(workload.layout.model, pools, load, {"ttft_ms": workload.ttft_ms, "tpot_ms": workload.tpot_ms})


def long_run(lab: Lab, name: str, system: str, *, fitted: bool) -> Scenario:
    """At the paper's fixed rate. `fitted` prices steps by the authors' fits."""
    workload = WORKLOADS[name]
    load = {"rate": workload.published.at_rate * gpus(name, system), "num_requests": lab.count(2000)}
    return _deployed(name, system, load | {"lengths_from": lab.trace(*lengths(workload.data))}, fitted=fitted)


class Departure(NamedTuple):
    """From the paper's runs."""

    exponential: bool = False
    fresh_arrivals: bool = False
    slowdown: float = 1


def short_run(lab: Lab, name: str, system: str, sample: int, departure: Departure) -> Scenario:
    """One of the paper's runs, on the authors' fits. Its `speedup` is the requests a second a GPU.

    Their harness seeds NumPy with 0 before each run, so every run has the same gaps between arrivals, rescaled.
    """
    workload, size, rng = WORKLOADS[name], gpus(name, system), np.random.default_rng(sample)
    count = workload.requests_per_gpu * size
    inputs, outputs = rng.choice(lengths(workload.data, exponential=departure.exponential), count, False, axis=1)
    gaps_s = (rng if departure.fresh_arrivals else np.random.RandomState(0)).gamma(1, 1 / size, count)
    trace = lab.trace(inputs, outputs, gaps_s.cumsum() - gaps_s)
    return _deployed(name, system, {"trace": trace}, slowdown=departure.slowdown)
