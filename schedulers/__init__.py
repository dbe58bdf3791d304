"""Sequence state, the paged KV cache, policies and routers."""

from schedulers.base import NEVER, PS_PER_S, Options, PluginError, PolicyError
from schedulers.config import (
    SGLANG_SPECULATIVE_SEQS,
    ControllerConfig,
    KVCacheConfig,
    RouterConfig,
    SchedulerConfig,
    default_batch_limits,
    plugin_name,
    sglang_max_num_seqs,
)
from schedulers.controllers import (
    CONTROLLERS,
    MAX_REPLICAS,
    Autoscale,
    Controller,
    Decoding,
    FleetView,
    PoolView,
    TargetTracking,
)
from schedulers.decode_batch import DecodeBatch
from schedulers.footprint import Footprint
from schedulers.kv_cache import KVCache
from schedulers.limits import Limits, Role
from schedulers.offload import TieredCache
from schedulers.orders import ORDERS, Order
from schedulers.plugin import Plugin, find_plugin, make_plugin
from schedulers.policies import POLICIES
from schedulers.policy import Policy
from schedulers.prefix_cache import Hit, PrefixCache
from schedulers.routers import BLIND_ROUTERS, ROUTERS, ReplicaView, Router
from schedulers.scheduler import OVER_THE_CACHE, Blocked, Scheduler
from schedulers.sequence import Lease, Request, Sequence, Targets
from schedulers.speculation import Acceptances, SpeculativeBatch, SpeculativeScheduler
from schedulers.step import Step
from schedulers.withdrawal import give_back, take_out, withdraw

__all__ = [
    "BLIND_ROUTERS",
    "CONTROLLERS",
    "MAX_REPLICAS",
    "NEVER",
    "ORDERS",
    "OVER_THE_CACHE",
    "POLICIES",
    "PS_PER_S",
    "ROUTERS",
    "SGLANG_SPECULATIVE_SEQS",
    "Acceptances",
    "Autoscale",
    "Blocked",
    "Controller",
    "ControllerConfig",
    "DecodeBatch",
    "Decoding",
    "FleetView",
    "Footprint",
    "Hit",
    "KVCache",
    "KVCacheConfig",
    "Lease",
    "Limits",
    "Options",
    "Order",
    "Plugin",
    "PluginError",
    "Policy",
    "PolicyError",
    "PoolView",
    "PrefixCache",
    "ReplicaView",
    "Request",
    "Role",
    "Router",
    "RouterConfig",
    "Scheduler",
    "SchedulerConfig",
    "Sequence",
    "SpeculativeBatch",
    "SpeculativeScheduler",
    "Step",
    "TargetTracking",
    "Targets",
    "TieredCache",
    "default_batch_limits",
    "find_plugin",
    "give_back",
    "make_plugin",
    "plugin_name",
    "sglang_max_num_seqs",
    "take_out",
    "withdraw",
]
