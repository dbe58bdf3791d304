"""The kinds of replica that a plan chooses among, and deployments made of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from hardware import GPU, find_gpu
from schedulers import Role
from sim.scenario.deployment import DeployedPool, blaming, deploy
from sim.scenario.errors import ScenarioError
from sim.scenario.model import Scenario
from sim.scenario.sections import Pool
from sim.studies.answers import Layout
from sim.studies.grid import Vary, combinations

GPUChoices = Sequence[str | GPU] | Mapping[str, float | None]
"""Presets or datasheets; or presets, each with its price for a GPU-hour."""

PARALLELISM = ("tp", "pp", "dp", "ep")
_SEQS, _TOKENS = "scheduler.max_num_seqs", "scheduler.max_num_batched_tokens"
_LIMITS = {_SEQS: (256, 64), _TOKENS: (8192, 2048, 512)}
SEARCHED_KEYS = [f"pools.*.{key}" for key in (*PARALLELISM, *_LIMITS)]
_PIPELINE_STAGES = (2, 4, 8)
_LARGEST_TP = 16
MOST_SHAPES = 5000
_INSTANT_GB_S = 1e7
_INSTANT_POOL = {
    "replicas": 1,
    "kv_cache": {"num_blocks": 10**12},
    "scheduler": {"max_num_seqs": 10**6, "max_num_batched_tokens": 10**9},
}


@dataclass(frozen=True, eq=False)
class Shape:
    """One kind of replica."""

    setting: str
    """The values of any varied keys beyond parallelism and batch limits."""
    scenario: Scenario
    """With that setting."""
    pool: DeployedPool
    """Its number of replicas means nothing."""
    limits: str
    """The batch limits that differ from the scenario's, in words."""
    wave: int
    """0 for the first choice of batch limits. Later waves are run only where they could be cheaper."""

    @property
    def gpu(self) -> str:
        return self.pool.shard.gpu.name

    @property
    def is_priced(self) -> bool:
        return self.pool.price_per_gpu_hour is not None

    @property
    def weight(self) -> float:
        """What a replica counts for: dollars an hour, or else its GPUs."""
        price = self.pool.price_per_gpu_hour
        return self.pool.shard.gpus * (1 if price is None else max(price, 1e-6))

    @cached_property
    def layout_key(self) -> tuple[object, ...]:
        """The same for shapes that differ only in their batch limits."""
        return self.setting, self.pool.name, self.pool.config.role, self.describe(1, limits=False)

    def with_replicas(self, count: int) -> Pool:
        """Under autoscaling, that is how many it starts with and the most that it may have."""
        config = self.pool.config
        if rule := config.autoscale:
            rule = rule.model_copy(update={"min_replicas": min(rule.min_replicas, count), "max_replicas": count})
        return config.model_copy(update={"replicas": count, "autoscale": rule})

    def describe(self, count: int, *, limits: bool = True) -> str:
        config = self.pool.config
        sizes = "".join(f" {key} {size}" for key in PARALLELISM if (size := getattr(config, key)) > 1)
        return f"{'up to ' * bool(config.autoscale)}{count:,} x {self.gpu}{sizes}" + (
            f" ({self.limits})" if limits and self.limits else ""
        )


@dataclass(frozen=True)
class Design:
    """So many replicas of each shape: one co-located, or one for prefill and one for decode."""

    shapes: tuple[Shape, ...]
    counts: tuple[int, ...]

    @property
    def parts(self) -> list[tuple[Shape, int]]:
        return list(zip(self.shapes, self.counts, strict=True))

    @property
    def layout_key(self) -> tuple[object, ...]:
        return tuple(shape.layout_key for shape in self.shapes)

    @property
    def layout(self) -> Layout:
        return "colocated" if self.shapes[0].pool.config.role == "both" else "disaggregated"

    @property
    def gpu(self) -> str:
        return " + ".join(dict.fromkeys(shape.gpu for shape in self.shapes))

    @property
    def gpus(self) -> int:
        return sum(shape.pool.shard.gpus * count for shape, count in self.parts)

    @property
    def weight(self) -> float:
        return round(sum(shape.weight * count for shape, count in self.parts), 9)

    @property
    def is_priced(self) -> bool:
        return self.shapes[0].is_priced

    @property
    def pays_as_it_goes(self) -> bool:
        return self.is_priced and self.autoscales

    @property
    def autoscales(self) -> bool:
        return any(shape.pool.config.autoscale for shape in self.shapes)

    @property
    def is_whole(self) -> bool:
        return self.layout == "colocated" or len(self.shapes) == 2

    @property
    def name(self) -> str:
        roles = {"both": "", "prefill": "prefill ", "decode": "decode "}
        name = " + ".join(roles[shape.pool.config.role] + shape.describe(count) for shape, count in self.parts)
        return ", ".join(filter(None, [name, self.shapes[0].setting]))

    def plus(self, replicas: int) -> Design:
        return Design(self.shapes, tuple(count + replicas for count in self.counts))

    def pools(self, partner_step_ms: float = 0) -> dict[str, Any]:
        """A prefill or decode pool on its own gets a partner that is never busy, so its needs are a lower bound."""
        pools: dict[str, Any] = {shape.pool.name: shape.with_replicas(count) for shape, count in self.parts}
        if self.is_whole:
            return pools
        config = self.shapes[0].pool.config
        role = "decode" if config.role == "prefill" else "prefill"
        cost = {"kind": "linear", "step_ms": partner_step_ms * (role == "decode") or 1e-6}
        gpu = self.shapes[0].pool.shard.gpu.model_dump() | {"network_gb_s": _INSTANT_GB_S}
        partner = {**_INSTANT_POOL, "role": role, "gpu": gpu, "cost": cost}
        return pools | {_template(self.shapes[0].scenario, role)[0]: partner}


class Space:
    def __init__(self, scenario: Scenario, gpus: GPUChoices | None, vary: Vary, roles: Sequence[Role]) -> None:
        self._vary = {key.removeprefix("pools.*."): values for key, values in vary.items()}
        for key in vary:
            if key.startswith(("workload", "slo", "measure")) or key.endswith((".replicas", ".role", ".gpu")):
                raise ScenarioError(f"a plan cannot vary {key}; --gpus and --layout choose GPUs and roles")
            if key.startswith("pools.") and not key.startswith("pools.*."):
                raise ScenarioError(f"a plan makes its own pools, so write {key} as pools.*.{key.split('.', 2)[-1]}")
        combinations(vary)
        others = {key: values for key, values in vary.items() if key not in SEARCHED_KEYS}
        self.shapes: list[Shape] = []
        self.refusals: dict[str, str] = {}
        """For each GPU, why the last shape that was ruled out on it cannot run."""
        for setting, overrides in combinations(others).items():
            varied = scenario.with_overrides(overrides)
            for role, (gpu, price) in product(roles, _gpu_types(varied, gpus)):
                self.shapes += self._shapes(setting, varied, role, gpu, price)
                if len(self.shapes) > MOST_SHAPES:
                    raise ScenarioError(f"a plan takes at most {MOST_SHAPES:,} kinds of replica; vary fewer values")

    def _shapes(self, setting: str, scenario: Scenario, role: Role, gpu: str | GPU, price: float | None) -> list[Shape]:
        name, template = _template(scenario, role, gpu)
        own = {"role": role, "gpu": gpu, "price_per_gpu_hour": price}
        datasheet = find_gpu(gpu) if isinstance(gpu, str) else gpu
        # A pool is deployed alone here, and only a whole scenario needs both roles.
        alone = scenario.model_copy(update={"pools": {name: template}})
        shapes: list[Shape] = []

        def add(edits: dict[str, object], wave: int, limits: str = "") -> None:
            edited = alone.with_overrides(
                {f"pools.*.{key}": value for key, value in (own | edits | {"role": "both"}).items()}
            )
            pool = edited.pools[name].model_copy(update={"role": role})
            try:
                (deployed,) = deploy(edited.model_copy(update={"pools": {name: pool}}))
                refusal = deployed.why_it_does_not_fit()
            except ScenarioError as error:
                refusal = str(error)
            else:
                is_asked = "tp" in self._vary or pool.tp == template.tp
                if not (refusal or is_asked or deployed.shard.model.engines_split_over(pool.tp)):
                    return
            if refusal:
                if edits["dp"] == 1 or datasheet.name not in self.refusals:
                    self.refusals[datasheet.name] = refusal
            # Without chunks, a smaller token budget would save money by rejecting the long prompts.
            elif deployed.limits.chunked_prefill or _TOKENS not in edits or _TOKENS in self._vary:
                shape = Shape(setting, scenario, deployed, limits, wave)
                kin = [other.pool.limits for other in shapes if other.layout_key == shape.layout_key]
                if deployed.limits not in kin:
                    shapes.append(shape if kin else Shape(setting, scenario, deployed, limits, 0))

        def add_all(layouts: list[dict[str, object]]) -> None:
            for sizes, (wave, limits) in product(layouts, enumerate(self._batch_limits(template, role))):
                is_own = gpu == template.gpu and all(getattr(template, key) == sizes[key] for key in PARALLELISM)
                # A block count was measured on one layout. A formula's holds for any.
                blocks = {} if is_own or template.cost.kind == "linear" else {"kv_cache.num_blocks": None}
                words = ", ".join(f"{value:,} {key.rpartition('_')[2]}" for key, value in limits.items())
                add({**sizes, **limits, **blocks}, wave, words)

        layouts = list(self._layouts(template, datasheet))
        add_all(layouts)
        if "pp" not in self._vary and template.cost.kind != "linear":
            for stages in _PIPELINE_STAGES:  # Worth their bubbles only where a node is too small or its links slow.
                if not shapes or (datasheet.is_on_pcie and stages <= 4):
                    add_all([sizes | {"pp": stages} for sizes in layouts if sizes["pp"] == 1])
        return shapes

    def _layouts(self, template: Pool, gpu: GPU) -> Iterator[dict[str, object]]:
        own = {key: getattr(template, key) for key in PARALLELISM}
        sizes = [2**power for power in range(_LARGEST_TP.bit_length()) if 2**power <= gpu.gpus_per_node]
        layouts = [own]
        if template.cost.kind != "linear":  # A formula gives more GPUs nothing to do.
            layouts += [{"tp": size, "pp": 1, "dp": 1, "ep": 1} for size in sizes]
            if not self._vary.keys() & {"tp", "dp", "ep"}:  # A dense model refuses these.
                layouts[:0] = [{"tp": 1, "pp": 1, "dp": size, "ep": size} for size in sizes[1:]]
        asked = {key: self._vary[key] for key in PARALLELISM if key in self._vary}
        varied = (layout | values for layout in layouts for values in combinations(asked).values())
        yield from {tuple(layout.values()): layout for layout in varied}.values()

    def _batch_limits(self, template: Pool, role: Role) -> list[dict[str, Any]]:
        """The scenario's own come first."""
        choices: dict[str, Sequence[object]] = {key: [None, *values] for key, values in _LIMITS.items()}
        if role != "both":
            choices[_SEQS if role == "prefill" else _TOKENS] = [None]
        if template.scheduler.max_num_seqs or template.has_sglangs_speculative_limit:
            choices[_SEQS] = [*choices[_SEQS], *([1024] if role != "prefill" else [])]
        choices |= {key: self._vary[key] for key in _LIMITS if key in self._vary}
        pairs = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
        return [{key: value for key, value in pair.items() if value is not None} for pair in pairs]


def _template(scenario: Scenario, role: str, gpu: object = None) -> tuple[str, Pool]:
    """The scenario's pool that is most like the one wanted, and the name for that."""

    def likeness(item: tuple[str, Pool]) -> tuple[bool, ...]:
        pool = item[1]
        return pool.role == role, pool.role == "both", pool.gpu == gpu, pool.role == "decode"

    name, pool = max(scenario.pools.items(), key=likeness)
    return name if pool.role == role else "main" if role == "both" else role, pool


def _gpu_types(scenario: Scenario, gpus: GPUChoices | None) -> list[tuple[str | GPU, float | None]]:
    """A price that the scenario gives belongs to its own GPU alone."""
    pools = list(scenario.pools.values())
    own: dict[str | GPU, float | None] = dict.fromkeys(pool.gpu for pool in pools)
    own |= {pool.gpu: pool.price_per_gpu_hour for pool in pools if pool.price_per_gpu_hour is not None}
    if gpus is None:
        return list(own.items())
    if isinstance(gpus, str) or not gpus:
        raise ScenarioError("gpus: give a list of one or more, such as ['h100-sxm', 'h200']")
    custom = {gpu.name: gpu for gpu in own if isinstance(gpu, GPU)}
    chosen: dict[str | GPU, float | None] = {}
    for given in gpus:
        with blaming("gpus"):
            gpu = custom.get(given) or find_gpu(given).name if isinstance(given, str) else given
        price = gpus[given] if isinstance(gpus, Mapping) and isinstance(given, str) else None
        chosen[gpu] = own.get(gpu) if price is None else price
    return list(chosen.items())
