"""The fields of a config.json, with what each family leaves unsaid, and a record of which were read."""

import re
from typing import Any

from hardware.base import HardwareError

_GEMMA = {"tie_word_embeddings": True, "gated_mlp": True, "head_dim": 256}
_PLAIN = {"tie_word_embeddings": True, "gated_mlp": False}
_GPT2 = _PLAIN | {"learned_positions": True}

# The defaults of each family's code in the transformers library, which a saved config may leave out.
FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "bloom": _PLAIN | {"seq_length": 2048},
    "cohere": {"tie_word_embeddings": True},
    "cohere2": {"tie_word_embeddings": True, "sliding_window_pattern": 4},
    "ergo": {"gated_mlp": False},
    "falcon": _PLAIN | {"max_position_embeddings": 2048},
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2},
    "gemma3_text": _GEMMA
    | {"num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262208, "max_position_embeddings": 131072}
    | {"sliding_window": 4096, "sliding_window_pattern": 6},
    "gpt2": _GPT2,
    "gpt_bigcode": _GPT2,
    **{family: {"gated_mlp": True} for family in ("bitnet", "llama", "mixtral", "phi3", "qwen2", "qwen3")},
    "jetmoe": {"attention_experts": True},
    "llama4_text": {"n_shared_experts": 1, "no_rope_layer_interval": 4},
    "minicpm": {"tie_word_embeddings": True},
    "minicpm3": {"tie_word_embeddings": True},
    "mistral": {"gated_mlp": True, "num_attention_heads": 32, "num_key_value_heads": 8},
    "moshi": {"width_includes_gate": True},
    "nemotron_h": {"mamba_ssm_dtype": "float32"},
    "opt": _GPT2,
    "qwen": {"width_includes_gate": True},
    **{
        family: {"attn_output_gate": True}
        for family in ("afmoe", "minicpm5_moe", "muse_glimmer_text", "qwen3_5_text", "qwen3_5_moe_text")
    },
    "qwen3_next": {"attn_output_gate": True, "full_attention_interval": 4},
    "smollm3": {"tie_word_embeddings": True},
    "starcoder2": _PLAIN,
}
# These always normalise queries and keys, so they have no field for it.
_WITH_HEAD_NORMS = (
    "afmoe", "apertus", "dots1", "exaone4", "exaone_moe", "flex_olmo", "gemma3_text", "hunyuan_v1_dense",
    "hunyuan_v1_moe", "minimax_m2", "olmo2", "olmo3", "olmoe", "qwen3", "qwen3_5_moe_text", "qwen3_5_text", "qwen3_moe",
    "qwen3_next", "qwen3_vl_moe_text", "qwen3_vl_text",
)  # fmt: skip
FAMILY_DEFAULTS |= {family: FAMILY_DEFAULTS.get(family, {}) | {"use_qk_norm": True} for family in _WITH_HEAD_NORMS}

# A field whose name matches, and which nothing here reads, describes something that is not simulated.
_UNMODELLED = {
    r"is_encoder_decoder|cross_attention": "an encoder",
    r"block_configs|per_layer_config|_per_layer$|^(global|swa)_.*(dim|heads)|num_global_": "layers of different shapes",
    r"^index_|sparse_attention|blocksparse": "sparse attention",
    r"kv_shared|shared_kv|use_cla$": "KV shared between layers",
    r"altup|per_layer_input": "per-layer embeddings",
    r"mamba|ssm|^linear_|attn_layer|^lru_|^state_size|conv_L|full_attn_idxs|rwkv": "recurrent layers",
    r"expert|^moe|_moe|^ffn_config": "a mixture of experts",
    r"window|attention_chunk|attention_types|attention_layers|^attn_config": "an attention pattern",
    r"total_ut_steps|num_loops|_cycles$": "looped layers",
    r"lora_rank": "latent attention",
}
_HARMLESS = re.compile(
    r"loss|coef|act$|bias$|norm|scal|jitter|dropout|kernels|^use_(?!cla$)|dtype$|score|topk_(group|method)|groups?$"
    r"|^max_window_layers$|^sliding_window_size$|^moe_(fusion|capacity|gate)$|_implementation$|_mode$|^_|^moe_use_"
    r"|overlap$|fp32|_fn$|_strategy$|^linear_(a_log_|dt_|allow_)|^moe_router_use_"
)


class Fields:
    def __init__(self, outer: dict[str, Any]) -> None:
        text: Any = next((outer[key] for key in ("text_config", "llm_config", "language_config") if outer.get(key)), {})
        if not isinstance(text, dict):
            raise HardwareError(f"text_config must be a mapping, not {text!r}")
        given = {key: value for key, value in (outer | text).items() if value is not None}
        self._values = FAMILY_DEFAULTS.get(str(given.get("model_type")).strip().lower(), {}) | given
        self._read: set[str] = set()

    def get(self, *spellings: str, default: Any = None) -> Any:
        self._read.update(spellings)
        return next((self._values[key] for key in spellings if key in self._values), default)

    def size(self, *spellings: str, default: int | None = None) -> int:
        """A field with a default may also be 0."""
        value, name = (
            self.get(*spellings, default=default),
            next((k for k in spellings if k in self._values), spellings[0]),
        )
        if isinstance(value, list) and value:  # One for each layer.
            if value.count(value[0]) < len(value):
                raise HardwareError(f"it has layers of different shapes, which are not simulated ({name})")
            value = value[0]
        if value is None:
            raise HardwareError(f"it has no {name}; add it")
        if type(value) not in (int, float) or not (default is None) <= value < 2**31 or value % 1:
            raise HardwareError(f"{name} must be a positive whole number, not {str(value)[:40]!r}")
        return int(value) or default or 0

    def listing(self, key: str) -> list[Any]:
        value = self.get(key, default=[])
        if not isinstance(value, list):
            raise HardwareError(f"{key} must be a list, not {str(value)[:40]!r}")
        return value

    def mapping(self, *spellings: str) -> dict[str, Any]:
        value = self.get(*spellings, default={})
        if not isinstance(value, dict):
            raise HardwareError(f"{spellings[0]} must be a mapping, not {str(value)[:40]!r}")
        return value

    def ignore(self, prefix: str) -> None:
        self._read.update(key for key in self._values if key.startswith(prefix))

    def refuse_the_unmodelled(self) -> None:
        for key, value in self._values.items():
            for pattern, feature in _UNMODELLED.items():
                if value and key not in self._read and re.search(pattern, key) and not _HARMLESS.search(key):
                    raise HardwareError(f"it has {feature} of a kind that is not simulated ({key})")
