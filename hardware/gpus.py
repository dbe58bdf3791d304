"""GPUs, as their datasheets describe them. docs/hardware.md gives the sources."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal

from pydantic import Field, model_validator

from hardware.base import Settings, find_preset
from hardware.precision import WeightDtype

_FASTEST_PCIE_GB_S = 128
_AMD_NAME = re.compile(r"^amd\b|instinct|radeon|(?<![a-z])mi[ -]?\d{2,3}", re.IGNORECASE)
# Past any real GPU's: the presets read their memory in at most 0.08 s, and have at most 420 FLOPs for a byte.
_SLOWEST_READ_S, _MOST_FLOPS_A_BYTE = 2, 520


class GPU(Settings):
    """One accelerator. Rates are dense, without structured sparsity."""

    name: str = Field("custom", description="A label for summaries.")
    vendor: Literal["nvidia", "amd"] = Field("nvidia", description="Whose kernels apply; `amd` if its name says so.")
    memory_gb: float = Field(gt=0, le=1e5, description="Memory. Datasheets write GB and mean GiB, as this does.")
    memory_bandwidth_gb_s: float = Field(ge=1, le=1e7, description="Memory bandwidth.")
    bf16_dense_tflops: float = Field(ge=0.1, le=1e7, description="Peak rate of 16-bit matrix products.")
    fp8_dense_tflops: float | None = Field(None, ge=0.1, le=1e7, description="The same in 8 bits, if it has them.")
    fp4_dense_tflops: float | None = Field(None, ge=0.1, le=1e7, description="The same in 4 bits, if it has them.")
    power_w: float | None = Field(None, ge=1, le=1e6, description="Its power limit, which holds down its clock.")
    inline_ecc: bool = Field(False, description="Whether check bits share the memory bus, as on GDDR with ECC.")
    interconnect_gb_s_per_direction: float | None = Field(
        None, ge=0.1, le=1e7, description="The link to the other GPUs of its node. Needed when tp > 1."
    )
    mesh: bool = Field(False, description="Whether that bandwidth is split among links to each peer; on AMD's, true.")
    gpus_per_node: int = Field(8, ge=1, description="How many GPUs that link joins.")
    network_gb_s: float = Field(50, ge=0.1, le=1e7, description="Each GPU's link to other nodes, one way.")
    price_per_hour: float | None = Field(None, ge=0, le=1e9, description="Dollars, where the pool names no price.")

    @model_validator(mode="before")
    @classmethod
    def _follow_its_maker(cls, figures: Any) -> Any:
        if not isinstance(figures, dict):
            return figures
        by_name = "amd" if _AMD_NAME.search(str(figures.get("name"))) else "nvidia"
        vendor, link = str(figures.get("vendor", by_name)).lower(), figures.get("interconnect_gb_s_per_direction")
        has_fabric = vendor == "amd" and isinstance(link, int | float) and link > _FASTEST_PCIE_GB_S
        return {"mesh": has_fabric, **figures, "vendor": vendor}

    def slips(self) -> Iterator[str]:
        """Figures that are allowed, but were more likely copied in another unit, or from another GPU."""
        if self.vendor != "amd" and _AMD_NAME.search(self.name):
            yield "vendor is nvidia, whose kernels reach much more of a datasheet; for AMD's set vendor and mesh"
        if self.memory_gb > _SLOWEST_READ_S * self.memory_bandwidth_gb_s:
            yield "memory_gb is very large for its memory_bandwidth_gb_s; give GiB and GB/s, not MiB or TB/s"
        elif self.bf16_dense_tflops * 1e3 > _MOST_FLOPS_A_BYTE * self.memory_bandwidth_gb_s:
            yield "bf16_dense_tflops is very high for its bandwidth; halve a figure that is given with sparsity"

    def arithmetic(self, dtype: WeightDtype) -> tuple[int, float]:
        """The bits that weights of this type are multiplied in, and the peak FLOP/s at that width.

        Without kernels for a format, engines unpack the weights and multiply in 16 bits.
        """
        # vLLM and SGLang have such mxfp4 kernels only for data centre GPUs, which stacked memory tells from others.
        has_mxfp4 = self.fp4_dense_tflops and self.memory_bandwidth_gb_s > 2000
        bits, tflops = {
            "fp8": (8, self.fp8_dense_tflops),
            "int8": (8, self.fp8_dense_tflops or 2 * self.bf16_dense_tflops),
            "mxfp4": (8, self.fp8_dense_tflops if has_mxfp4 else None),  # Its activations are 8-bit.
            "nvfp4": (4, self.fp4_dense_tflops if self.vendor == "nvidia" else None),
        }.get(dtype, (16, None))
        return (bits, tflops * 1e12) if tflops else (16, self.bf16_dense_tflops * 1e12)

    @property
    def is_on_pcie(self) -> bool:
        return (self.interconnect_gb_s_per_direction or 0) <= _FASTEST_PCIE_GB_S

    @property
    def is_before_hopper(self) -> bool:
        """Ada's datasheets look like Hopper's, so they go by name."""
        is_ada = self.name.lower() in ("l4", "l40s", "rtx-4090")
        return self.vendor == "nvidia" and (is_ada or not self.fp8_dense_tflops)

    @property
    def switch_sums(self) -> bool:
        """NVLink's switches can add up an all-reduce from its fourth generation on."""
        return self.vendor == "nvidia" and not self.mesh and (self.interconnect_gb_s_per_direction or 0) >= 450


_COLUMNS = (
    "memory_gb",
    "memory_bandwidth_gb_s",
    "bf16_dense_tflops",
    "fp8_dense_tflops",
    "fp4_dense_tflops",
    "interconnect_gb_s_per_direction",
    "power_w",
)

# The A10G, L4 and L40S give a sixteenth of their nominal memory to error correction.
_DATASHEETS = {
    "a10g": (22.5, 600, 70, None, None, 32, 300),
    "a100-pcie-40gb": (40, 1555, 312, None, None, 32, 250),
    "a100-pcie-80gb": (80, 1935, 312, None, None, 32, 300),
    "a100-sxm-40gb": (40, 1555, 312, None, None, 300, 400),
    "a100-sxm-80gb": (80, 2039, 312, None, None, 300, 400),
    "b200": (180, 7700, 2250, 4500, 9000, 900, 1000),
    "gb200": (186, 8000, 2500, 5000, 10000, 900, 1200),
    "h100-nvl": (94, 3900, 835.5, 1670.5, None, 300, 400),
    "h100-pcie": (80, 2000, 756.5, 1513, None, 64, 350),
    "h100-sxm": (80, 3350, 989.5, 1979, None, 450, 700),
    "h200": (141, 4800, 989.5, 1979, None, 450, 700),
    "l4": (22.5, 300, 121, 242, None, 32, 72),
    "l40s": (45, 864, 362.05, 733, None, 32, 350),
    "mi300x": (192, 5300, 1307.4, 2614.9, None, 448, 750),
    "mi325x": (256, 6000, 1307.4, 2614.9, None, 448, 1000),
    "mi355x": (288, 8000, 2516.6, 5033.2, 10066.4, 535.5, 1400),
    "rtx-4090": (24, 1008, 165.2, 330.3, None, 32, 450),
    "rtx-pro-6000": (96, 1597, 503.8, 1007.6, 2015.2, 64, 600),
    "rtx-pro-6000-workstation": (96, 1792, 503.8, 1007.6, 2015.2, 64, 600),
}

_OTHER_FIGURES: dict[str, dict[str, object]] = {
    **{name: {"inline_ecc": True} for name in ("a10g", "l4", "l40s")},
    "gb200": {"gpus_per_node": 72},
    "h100-nvl": {"gpus_per_node": 2, "network_gb_s": 64},
    "h100-sxm": {"price_per_hour": 3.99},
}

GPU_NOTES = {
    "h100-nvl": "NVLink joins pairs; PCIe beyond a pair",
    "h100-sxm": "$3.99 an hour: Lambda's list price, October 2026",
    "rtx-pro-6000": "Server Edition; FLOP/s borrowed from the Workstation Edition",
}


@cache
def gpu_presets() -> dict[str, GPU]:
    return {
        name: GPU.model_validate(
            {"name": name, **dict(zip(_COLUMNS, row, strict=True)), **_OTHER_FIGURES.get(name, {})}
        )
        for name, row in _DATASHEETS.items()
    }


def find_gpu(name: str) -> GPU:
    return find_preset("GPU", name, gpu_presets(), "a mapping of datasheet figures")
