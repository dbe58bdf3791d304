"""The sections of a scenario that belong to the cluster as a whole."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from hardware import GPU, CostConfig, Engine, SpeculativeConfig, find_gpu
from schedulers import MAX_REPLICAS, Autoscale, KVCacheConfig, Options, Role, SchedulerConfig
from sim.scenario.operations import Failures

GPUChoice = Annotated[
    Annotated[str, AfterValidator(lambda name: find_gpu(name).name), Tag("preset")] | Annotated[GPU, Tag("figures")],
    Discriminator(lambda value: "figures" if isinstance(value, dict | GPU) else "preset"),
]


# Wide enough for a target that is meant never, or always, to be met, and narrow enough to draw.
SMALLEST_BOUND, LARGEST_BOUND = 1e-30, 1e30
Target = Annotated[float, Field(ge=SMALLEST_BOUND, le=LARGEST_BOUND)]


class Pool(Options):
    """Replicas that are all alike."""

    role: Role = Field("both", description="Whether its replicas compute prompts, outputs or both.")
    gpu: GPUChoice = Field(description="A preset, or a mapping of datasheet figures.")
    replicas: int = Field(1, ge=1, le=MAX_REPLICAS, description="Copies of the model.")
    tp: int = Field(1, ge=1, le=1024, description="GPUs that each layer is split over. It must divide the heads.")
    pp: int = Field(1, ge=1, le=1024, description="Pipeline stages. A replica has tp x pp x dp GPUs.")
    dp: int = Field(1, ge=1, le=1024, description="Data-parallel attention ranks, which share the experts.")
    ep: int = Field(1, ge=1, description="How many of the tp x dp GPUs the experts are dealt out to.")
    engine: Engine = Field("vllm", description="Whose overheads and default policy apply.")
    price_per_gpu_hour: float | None = Field(None, ge=0, le=1e9, description="Default: the GPU's, where it has one.")
    scheduler: SchedulerConfig = Field(default_factory=SchedulerConfig)
    kv_cache: KVCacheConfig = Field(default_factory=KVCacheConfig)
    cost: CostConfig = Field(default_factory=CostConfig)
    speculative: SpeculativeConfig | None = Field(None, description="Speculative decoding.")
    autoscale: Autoscale | None = Field(None, description="Lets the controller add and drain replicas.")
    failures: Failures | None = Field(None, description="Replicas that fail, or turn slow.")

    @property
    def most_replicas(self) -> int:
        return self.autoscale.max_replicas if self.autoscale else self.replicas

    @property
    def has_sglangs_speculative_limit(self) -> bool:
        """A default batch so small that it often sets the capacity."""
        return self.engine == "sglang" and bool(self.speculative) and not self.scheduler.max_num_seqs

    @model_validator(mode="after")
    def _incidents_name_replicas(self) -> Self:
        for incident in self.failures.schedule if self.failures else ():
            if incident.replica >= self.most_replicas:
                raise ValueError(
                    f"failures.schedule names replica {incident.replica}, but they are numbered from 0 to "
                    f"{self.most_replicas - 1}"
                )
        return self


class KVTransfer(Options):
    """How KV gets from prefill replicas to decode replicas."""

    gb_per_s: float | None = Field(
        None,
        ge=1e-6,
        description="One link that all transfers share. Default: each GPU's own `network_gb_s`.",
    )
    latency_ms: float = Field(1, ge=0, le=1e9, description="Added to each transfer, without occupying the link.")
    first_token_from: Literal["decode", "prefill"] = Field("decode", description="Which side sends the first token.")


class SLO(Options):
    ttft_ms: Target | None = Field(None, description="Each request's target for its first token.")
    tpot_ms: Target | None = Field(None, description="Each request's target for its mean time per output token.")
    e2e_ms: Target | None = Field(None, description="Each request's target for its last token.")
    attainment: float = Field(0.9, ge=0, le=1, description="The share of requests that must meet them all.")
    limits: dict[str, float] = Field({}, description="Upper bounds on result fields.")
    window_s: float | None = Field(None, ge=1e-6, description="Judge attainment in the worst window of this length.")


class Measure(Options):
    warmup_s: float = Field(0, ge=0, le=1e12, description="Time after the first arrival that is not measured.")
    duration_s: float | None = Field(None, ge=1e-9, le=1e12, description="How long to measure. Default: to the end.")
