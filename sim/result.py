"""The result of one run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

lazy from polars import DataFrame

from schedulers import PS_PER_S, SGLANG_SPECULATIVE_SEQS
from sim.metrics.fields import Summary
from sim.metrics.outcomes import Outcomes
from sim.metrics.step_log import StepLog
from sim.metrics.tenants import tenant_columns
from sim.reports.displayed import Displayed
from sim.scenario.deployment import DeployedPool
from sim.scenario.model import Scenario
lazy from sim.reports.over_time import timeline_table
lazy from sim.reports.tables import request_table, step_table


@dataclass(frozen=True, eq=False, repr=False)
class Result(Displayed):
    scenario: Scenario
    summary: Summary
    counters: dict[str, float]
    """What the policies and routers counted, summed over replicas."""
    rejections: dict[str, int]
    """Why requests were rejected, and how many, over the whole run."""
    pools: list[DeployedPool]
    outcomes: Outcomes
    step_log: StepLog | None

    @property
    def requests(self) -> DataFrame:
        """The rows of requests.csv, as a Polars table."""
        return self._requests.clone()

    @cached_property
    def _requests(self) -> DataFrame:
        return request_table(self)

    @property
    def steps(self) -> DataFrame:
        """The rows of steps.csv. The run must have been made with `steps=True`."""
        return step_table(self)

    @property
    def tenants(self) -> DataFrame:
        """The rows of tenants.csv; none if the workload names no tenant."""
        return DataFrame(self.tenant_columns())

    @property
    def timeline(self) -> DataFrame:
        """The values behind the report's panels over time: a row for each span of each line."""
        return timeline_table(self)

    def tenant_columns(self) -> dict[str, list[Any]]:
        return tenant_columns(self.outcomes, self.scenario.slo, self.summary.duration)

    @property
    def notes(self) -> list[str]:
        """What a reader should know before trusting the figures."""
        notes, model = list(self.outcomes.requests.notes), self.pools[0].shard.model
        if model.max_model_len and self.pools[0].limits.max_model_len > model.max_model_len:
            notes.append(f"max_model_len is above the model's own {model.max_model_len:,}")
        end_s = float((self.outcomes.arrival_ps + self.outcomes.e2el_ps).max()) / PS_PER_S
        schedules = (pool.config.failures.schedule for pool in self.pools if pool.config.failures)
        if late_s := [incident.at_s for schedule in schedules for incident in schedule if incident.at_s > end_s]:
            notes.append(f"The run ends before the incident at {min(late_s):,g} s")
        if model.wants_8_bit_kv and self.scenario.kv_dtype in ("bf16", "fp16"):
            notes.append(
                "The checkpoint is made for an 8-bit KV cache, which engines then use; to match, set kv_dtype: fp8"
            )
        if odd := [str(pool.shard.tp) for pool in self.pools if not model.engines_split_over(pool.shard.tp)]:
            notes.append(f"Real engines refuse tp {odd[0]}, which splits this model's KV heads or vocabulary unevenly")
        if any(pool.config.has_sglangs_speculative_limit for pool in self.pools):
            notes.append(
                f"With speculation SGLang runs at most {SGLANG_SPECULATIVE_SEQS} sequences, unless max_num_seqs is set"
            )
        gpus = dict.fromkeys(pool.shard.gpu for pool in self.pools if pool.config.cost.kind != "linear")
        notes += [f"In the GPU {gpu.name}, {slip}" for gpu in gpus for slip in gpu.slips()]
        foreign = dict.fromkeys(filter(None, (pool.foreign_calibration() for pool in self.pools)))
        notes += [f"The calibration is of another deployment: {deployment}" for deployment in foreign]
        if self.summary.unvalidated:
            notes.append(f"Not validated against measurements: {self.summary.unvalidated}")
        return notes

    def __repr__(self) -> str:
        summary = self.summary
        return f"<Result: {summary.completed:,} completed and {summary.failed:,} failed in {summary.duration:.6g} s>"
