"""Models, GPUs, memory sizing and step cost."""

from hardware.base import GIB, HardwareError
from hardware.calibration import SETTABLE, SUCCESSORS, Calibration
from hardware.constants import CONSTANTS, ENGINES, FITTED, FOLLOWS, Engine, fitted
from hardware.cost import IdealCost, StepCost
from hardware.cost_config import CostConfig
from hardware.gpus import GPU, GPU_NOTES, find_gpu, gpu_presets
from hardware.model import Model
from hardware.model_config import find_model
from hardware.model_presets import MODEL_PRESETS
from hardware.precision import KVDtype, WeightDtype
from hardware.roofline import RooflineCost
from hardware.shard import MemoryBudget, Shard
from hardware.speculation import DRAFT_KINDS, Draft, SpeculativeConfig, SpeculativeCost
from hardware.spread import Spread
from hardware.wrapped_cost import ScaledCost

__all__ = [
    "CONSTANTS",
    "DRAFT_KINDS",
    "ENGINES",
    "FITTED",
    "FOLLOWS",
    "GIB",
    "GPU",
    "GPU_NOTES",
    "MODEL_PRESETS",
    "SETTABLE",
    "SUCCESSORS",
    "Calibration",
    "CostConfig",
    "Draft",
    "Engine",
    "HardwareError",
    "IdealCost",
    "KVDtype",
    "MemoryBudget",
    "Model",
    "RooflineCost",
    "ScaledCost",
    "Shard",
    "SpeculativeConfig",
    "SpeculativeCost",
    "Spread",
    "StepCost",
    "WeightDtype",
    "find_gpu",
    "find_model",
    "fitted",
    "gpu_presets",
]
