"""The formats that a checkpoint's config gives its weights."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from hardware.base import HardwareError
from hardware.config_fields import Fields
from hardware.precision import BYTES_PER_VALUE, Format, WeightDtype

_BY_NAME: dict[str, WeightDtype] = {
    "nvfp4": "nvfp4",
    "modelopt_fp4": "nvfp4",
    "fp4": "mxfp4",
    "w4a": "int4",
    "fp8": "fp8",
    "int8": "int8",
    "int4": "int4",
}
_WEIGHTS_ONLY_METHODS = ("gptq", "awq", "bitsandbytes", "hqq", "auto-round")
_EXPERTS_CLASS = re.compile(r"[A-Z]\w*(MoE|Moe|Experts)\w*")
_BLOCK = re.compile(r"(attn|attention|mlp|mixer|layers\.\d+)$")
_SKIP_LISTS = (
    "modules_to_not_convert", "ignore", "ignored_layers", "exclude", "exclude_modules", "llm_int8_skip_modules",
)  # fmt: skip


class Quantisation(NamedTuple):
    plain: Format
    """Of what is left unquantised."""
    usual: Format
    """Of a matrix that no rule names."""
    rules: list[tuple[str, Format]]
    """Names of modules, as the config writes them. The first rule to name a matrix holds."""
    wants_8_bit_kv: bool = False


def read_quantisation(fields: Fields, asked: WeightDtype | None) -> Quantisation:
    """`asked` stands in for a scheme that cannot be read."""
    described = fields.mapping("quantization_config", "compression_config")
    if not described:  # Engines serve float32 checkpoints in 16 bits.
        plain = Format.of("fp16" if fields.get("torch_dtype", "dtype") == "float16" else "bf16")
        return Quantisation(plain, plain, [])
    scheme, plain = Fields(described), Format.of("bf16")
    usual, rules = plain, []
    for targets, group in _groups(scheme):
        stored = _format(scheme, Fields(group), asked)
        usual = stored if "Linear" in targets else usual
        rules += [("experts" if _EXPERTS_CLASS.fullmatch(str(name)) else str(name), stored) for name in targets]
    skipped = [str(name) for key in _SKIP_LISTS for name in scheme.listing(key) if name]
    if scheme.get("quant_method") == "compressed-tensors":  # It matches whole names, so a block spares nothing in it.
        skipped = [name for name in skipped if name.startswith("re:") or not _BLOCK.search(name)]
    kv = scheme.get("kv_cache_quant_algo", "kv_cache_scheme")
    return Quantisation(plain, usual, [(name, plain) for name in skipped] + rules, "8" in str(kv))


def _groups(scheme: Fields) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """Modules, and the settings that they share, in order of precedence. `Linear` is all the others."""

    def entries(key: str) -> list[tuple[str, dict[str, Any]]]:
        return [(name, group) for name, group in scheme.mapping(key).items() if isinstance(group, dict)]

    for key in ("quantized_layers", "layer_quant_config", "extra_config"):  # ModelOpt's, Quark's and AutoRound's.
        yield from (([f"re:{name}" if "\\" in name else name], group) for name, group in entries(key))
    for name, group in entries("dynamic"):  # GPTQ's, where a minus spares what it matches.
        if group or name.startswith("-:"):
            yield [f"re:{re.sub('^[+-]:', '', name)}"], {"bits": 16} if name.startswith("-:") else group
    if entries("quantized_layers"):
        return
    if scheme.get("quant_method") == "w4afp8":  # SGLang's, in which only the routed experts have 4 bits.
        yield from ((["experts"], {"quant_algo": "int4"}), (["Linear"], {"quant_algo": "fp8"}))
        return
    if groups := [group for _, group in entries("config_groups") if group.get("weights")]:
        yield from ((Fields(group).listing("targets") or ["Linear"], group) for group in groups)
        return
    chosen = [
        name for step in scheme.listing("modules_in_block_to_quantize") if isinstance(step, list) for name in step
    ]
    yield (chosen or ["Linear"]) + ["lm_head"] * (scheme.get("lm_head") is True), scheme.mapping("global_quant_config")


def _format(scheme: Fields, group: Fields, asked: WeightDtype | None) -> Format:
    if isinstance(stages := group.get("weight"), list) and stages:  # Quark's, of which the last is stored.
        weights = Fields(Fields({"weight": stages[-1]}).mapping("weight"))
    else:
        weights = Fields(group.mapping("weights", "weight"))
    method = str(group.get("quant_algo") or weights.get("dtype") or scheme.get("quant_algo", "quant_method")).lower()
    group_size = weights.get("group_size") or group.get("group_size") or scheme.get("group_size", "q_group_size")
    bits = weights.size("num_bits", default=group.size("bits", default=scheme.size("bits", "w_bit", default=0)))
    bits = bits or (4 if scheme.get("load_in_4bit") else 8 if scheme.get("load_in_8bit") else 0)
    if bits >= 16:
        return Format.of("bf16")
    dtype = next((dtype for name, dtype in _BY_NAME.items() if name in method), None)
    if not dtype and weights.get("type") == "float" and bits in (4, 8):
        dtype = "fp8" if bits == 8 else "mxfp4" if group_size == 32 else "nvfp4"
    elif not dtype and bits in (4, 8):
        dtype = "int8" if bits == 8 else "int4"
    if not (dtype := dtype or asked):
        raise HardwareError(f"its quantisation ({method}) is unknown; set weight_dtype")
    bytes_each = BYTES_PER_VALUE[dtype]
    if dtype == "int4" and group_size:
        if type(group_size) is not int:
            raise HardwareError(f"group_size must be a whole number, not {str(group_size)[:40]!r}")
        scale_bits = 16 if weights.get("symmetric") else 20  # With a zero point of 4 bits.
        bytes_each = (4 + max(0, scale_bits / group_size)) / 8  # A size of -1 is one scale for a row.
    has_no_inputs = group.get("weights", "weight") and not group.get("input_activations", "input_tensors")
    return Format(dtype, bytes_each, method in _WEIGHTS_ONLY_METHODS or "a16" in method or bool(has_no_inputs))
