"""The `scheduler`, `kv_cache` and `router` sections of a scenario."""

import inspect
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, field_validator, model_validator

from hardware import GPU, Engine
from schedulers.base import Options
from schedulers.controllers import CONTROLLERS
from schedulers.limits import Limits
from schedulers.orders import ORDERS
from schedulers.plugin import AN_OBJECT, check_name
from schedulers.policies import POLICIES
from schedulers.routers import ROUTERS

SGLANG_SPECULATIVE_SEQS = 48


def plugin_name(choice: object) -> str:
    """How a scenario file would name it."""
    if isinstance(choice, str):
        return choice
    cls = choice if isinstance(choice, type) else type(choice)
    file = getattr(inspect.getmodule(cls), "__file__", None)
    name = f"{file if file and cls.__module__ == '__main__' else cls.__module__}:{cls.__name__}"
    return name + AN_OBJECT if choice is not cls and getattr(choice, "__dict__", None) else name


PluginChoice = Annotated[Any, PlainSerializer(plugin_name, when_used="json-unless-none")]


def _known(choice: object, noun: str, built_in: dict[str, Any]) -> object:
    """A user's own code is not run here, but when the scenario is simulated."""
    return check_name(choice, noun, built_in) if isinstance(choice, str) and ":" not in choice else choice


class Choice(Options):
    """Written as a name alone, or as a mapping with options."""

    policy: PluginChoice = Field(description="A built-in's name, my_file.py:MyClass or module:MyClass.")
    options: dict[str, Any] = Field({}, description="Its own options.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: object) -> object:
        return value if isinstance(value, dict | Choice) else {"policy": value}


class RouterConfig(Choice):
    @field_validator("policy")
    @classmethod
    def _known_router(cls, choice: object) -> object:
        return _known(choice, "router", ROUTERS)


class OrderConfig(Choice):
    @field_validator("policy")
    @classmethod
    def _known_order(cls, choice: object) -> object:
        return _known(choice, "order", ORDERS)


class ControllerConfig(Choice):
    policy: PluginChoice = Field("target_tracking", description="A built-in's name, or my_file.py:MyClass.")
    interval_s: float = Field(15, ge=1e-3, le=1e9, description="How often it wakes.")

    @field_validator("policy")
    @classmethod
    def _known_controller(cls, choice: object) -> object:
        return _known(choice, "controller", CONTROLLERS)


class SchedulerConfig(Options):
    policy: PluginChoice = Field(None, description="A built-in's name, or your own. Default: the engine's.")
    order: OrderConfig = Field("fcfs", validate_default=True, description="The order of the queue.")
    max_num_seqs: int | None = Field(
        None,
        ge=1,
        le=10**6,
        description="Default: vLLM's for the GPU; on other engines 2,048, or less for SGLang's states or drafts.",
    )
    max_num_batched_tokens: int | None = Field(None, ge=1, le=10**9, description="Default: the engine's for the GPU.")
    chunked_prefill: bool | None = Field(None, description="Whether a prompt may be split. Default: the policy's.")
    long_prefill_token_threshold: int = Field(0, ge=0, description="The largest chunk of a prompt; 0 for no limit.")
    options: dict[str, Any] = Field({}, description="The policy's own.")

    @field_validator("policy")
    @classmethod
    def _known_policy(cls, choice: object) -> object:
        return _known(choice, "policy", POLICIES)


class OffloadConfig(Options):
    """A second tier of KV cache, in CPU memory."""

    cpu_gb: float = Field(gt=0, le=1e6, description="GiB of CPU memory for each replica.")
    gb_per_s: float = Field(25, ge=1e-6, le=1e7, description="The link between each GPU and the CPU, one way.")
    preemption: Literal["recompute", "swap"] = Field("recompute", description="How a victim gets its KV back.")


class KVCacheConfig(Options):
    block_size: int = Field(16, ge=1, le=4096, description="Tokens a block.")
    gpu_memory_utilization: float = Field(
        0.9,
        gt=0,
        le=1,
        description="The share of GPU memory that the engine takes; on trtllm, of what the model leaves.",
    )
    num_blocks: int | None = Field(None, ge=1, le=10**12, description="Usable blocks a replica; replaces the estimate.")
    prefix_caching: bool = Field(True, description="Whether requests reuse the blocks of a shared prefix.")
    offload: OffloadConfig | None = Field(None, description="A second tier in CPU memory.")


def default_batch_limits(engine: Engine, gpu: GPU, ranks: int, *, speculates: bool = False) -> tuple[int, int]:
    """The engine's `max_num_seqs` and `max_num_batched_tokens`, for each data-parallel rank."""
    if engine == "sglang":  # Its least `max_running_requests`, and 0.5's `chunked_prefill_size`, which its ranks share.
        shared = next((size for gb, size in ((160, 16384), (60, 8192), (35, 4096)) if gpu.memory_gb >= gb), 2048)
        return max(1, SGLANG_SPECULATIVE_SEQS // ranks) if speculates else 2048, max(1, shared // ranks)
    if engine == "trtllm":  # Its `max_batch_size` and `max_num_tokens`.
        return 2048, 8192
    return _vllm_batch_limits(gpu)


def sglang_max_num_seqs(limits: Limits) -> int:
    """SGLang 1.0 gives recurrent states 0.9 of every 1.9 of its pool. With a prefix cache, a sequence takes five."""
    if not (limits.footprint and limits.footprint.state_blocks):
        return limits.max_num_seqs
    states = limits.num_blocks / limits.ranks * 0.9 / 1.9 / limits.footprint.state_blocks
    each = limits.footprint.states + 4 * limits.prefix_caching
    return min(limits.max_num_seqs, max(1, int(states / each)) * limits.ranks)


def _vllm_batch_limits(gpu: GPU) -> tuple[int, int]:
    """The defaults of vLLM 0.36.0's server for `max_num_seqs` and `max_num_batched_tokens`."""
    if gpu.memory_gb >= 160:
        return 1024, 16384
    if gpu.memory_gb >= 70 and not any(family in gpu.name.lower() for family in ("a100", "gb10")):
        return 1024, 8192
    return 256, 2048
