"""The fewest replicas that could do a load's arithmetic in time. A plan never runs fewer."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from sim.engine.clients import start_s
from sim.scenario.deployment import DeployedPool
from sim.scenario.model import Scenario
from workloads import Requests, best_cached_tokens

# So large a step hides every fixed cost, and the reading of weights.
_LARGEST_STEP = 2**30
# Another seed's requests may be lighter. With fewer than this many, they may be much lighter.
_CHANCE, _FEWEST_REQUESTS = 0.8, 200


@dataclass(frozen=True)
class Demand:
    """Tokens a second that no deployment can avoid computing."""

    prompt_tokens: float = 0
    output_tokens: float = 0

    @classmethod
    def of(cls, scenario: Scenario, requests: Requests, max_model_len: int) -> Demand:
        """Every prefix that could be cached is, and the largest requests are the ones that may be shed."""
        span_s = scenario.slo.limits.get("duration")
        if span_s is None and not requests.users and requests.arrival_s is not None:
            span_s = float(np.nanmax(requests.arrival_s)) - start_s(requests)
        is_partial = requests.targets or requests.stop_s or scenario.measure.warmup_s or scenario.measure.duration_s
        if not span_s or is_partial or len(requests) < _FEWEST_REQUESTS:
            return cls()
        room = (max_model_len - requests.input_tokens).clip(min=0)
        prompts = (requests.input_tokens - best_cached_tokens(requests, 1)) * (room > 0)
        outputs = (np.minimum(requests.output_tokens, room) - 1).clip(min=0)
        served = int(scenario.slo.attainment * len(requests))
        return cls(*(_CHANCE * float(np.sort(tokens)[:served].sum()) / span_s for tokens in (prompts, outputs)))


def least_replicas(pool: DeployedPool, demand: Demand) -> int:
    """Leaves out attention, which speculation shares among tokens: each token still passes through the weights."""
    prompt_token_s = pool.cost.step_s(0, 0, _LARGEST_STEP, 0, 0, 0) / _LARGEST_STEP
    output_token_s = min(prompt_token_s, pool.cost.decode_s(_LARGEST_STEP, 0) / _LARGEST_STEP)
    role = pool.config.role
    busy = demand.prompt_tokens * prompt_token_s * (role != "decode")
    busy += demand.output_tokens * output_token_s * (role != "prefill")
    incidents = pool.config.failures.schedule if pool.config.failures else []
    return max(1, ceil(busy), *(incident.replica + 1 for incident in incidents))
