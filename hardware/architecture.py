"""Works out a model's shape from the fields of its config."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hardware.base import HardwareError
from hardware.config_fields import Fields
from hardware.model import Attention, Experts, LatentAttention, Model, StateLayers
from hardware.modules import portions
from hardware.precision import ACTIVATION_BYTES, Part, WeightDtype
from hardware.quantisation import read_quantisation

MAX_LAYERS = 10_000
# Configs do not say whether an MLP has a gate. Unless the family is known, its activation tells.
_GATED_BY_ACTIVATION = dict.fromkeys(("silu", "swish", "swiglu", "geglu"), True)
_GATED_BY_ACTIVATION |= dict.fromkeys(("relu", "gelu", "xielu"), False)
_ENCODER = re.compile(r"MaskedLM|(bert|berta|mpnet|electra)(v\d)?(Model|For\w*Classification)", re.IGNORECASE)
# A layer's kind, as a letter: full attention, windowed attention, state, an MLP alone, or experts alone.
_LAYER_TYPES = {
    "full_attention": "*",
    "sliding_attention": "W",
    "chunked_attention": "W",
    "linear_attention": "M",
    "attention": "*",
    "mamba": "M",
}


def model_from_config(name: str, config: dict[str, Any], weight_dtype: WeightDtype | None = None) -> Model:
    """`weight_dtype` stands in for a quantisation that cannot be read."""
    fields = Fields(config)
    try:
        model = _model(name, fields, weight_dtype)
    except HardwareError:
        fields.get(*_SHAPE_FIELDS)
        fields.refuse_the_unmodelled()  # The likelier reason for a missing field.
        raise
    fields.refuse_the_unmodelled()
    if any(_ENCODER.search(str(kind)) for kind in fields.listing("architectures")):
        raise HardwareError("it is an encoder, which generates no tokens")
    return model


# Those read late, which a failure before them must not leave looking unmodelled.
_SHAPE_FIELDS = (
    "sliding_window", "sliding_window_pattern", "attention_chunk_size", "kv_lora_rank", "q_lora_rank", "num_experts",
    "num_local_experts", "n_routed_experts", "num_experts_per_tok", "moe_intermediate_size", "n_shared_experts",
    "linear_num_value_heads", "linear_num_key_heads", "linear_key_head_dim", "linear_value_head_dim",
    "linear_conv_kernel_dim", "shared_expert_intermediate_size",
)  # fmt: skip


def _model(name: str, fields: Fields, weight_dtype: WeightDtype | None) -> Model:
    hidden = fields.size("hidden_size", "n_embd", "n_embed", "d_model")
    if fields.size("word_embed_proj_dim", default=hidden) != hidden:
        raise HardwareError("its embeddings are narrower than its layers (word_embed_proj_dim), which is not simulated")
    blocks = _one_block_a_layer(fields)
    layers = fields.size("num_hidden_layers", "n_layer", "num_layers", default=len(blocks) or None)
    if layers > MAX_LAYERS:
        raise HardwareError(f"at most {MAX_LAYERS:,} layers are simulated")
    kinds = _layer_kinds(fields, layers, blocks)
    places = _places_of_parts(fields, kinds, one_block_a_layer=bool(blocks))
    experts, mlp_layers = _experts(fields, len(places["experts"])), len(places["mlp"])
    gated = _is_gated(fields)
    longest = fields.size("max_position_embeddings", "n_positions", "seq_length", default=0)
    quantisation = read_quantisation(fields, weight_dtype)
    model = Model(
        name=name,
        layers=layers,
        hidden_size=hidden,
        vocab_size=fields.size("vocab_size", "padded_vocab_size"),
        max_model_len=longest or None,
        attention=_attention(fields, hidden, kinds),
        mlp_layers=mlp_layers,
        mlp_width=_mlp_width(fields, hidden, gated=gated) if mlp_layers else 0,
        mlp_matrices=3 if gated else 2,
        experts=experts,
        state=_state_layers(fields, hidden, kinds.count("M")),
        tied_embeddings=bool(fields.get("tie_word_embeddings")),
        learned_positions=longest if fields.get("learned_positions") else 0,
        portions=(),
        wants_8_bit_kv=quantisation.wants_8_bit_kv,
        vision_params=_vision_params(Fields(fields.mapping("vision_config"))),
    )
    return replace(model, portions=portions(model, places, quantisation))


def _places_of_parts(fields: Fields, kinds: str, *, one_block_a_layer: bool) -> dict[Part, Sequence[int]]:
    """The layers that have each part."""

    def of_kind(letters: str) -> list[int]:
        return [layer for layer, kind in enumerate(kinds) if kind in letters]

    routed = _layers_with_experts(fields, len(kinds)) if _expert_count(fields) else []
    dense = sorted(set(range(len(kinds))) - set(routed))
    if one_block_a_layer:
        routed, dense = of_kind("E") if _expert_count(fields) else [], of_kind("-")
    return {"attention": of_kind("*W"), "state": of_kind("M"), "mlp": dense, "shared": routed, "experts": routed}


def _one_block_a_layer(fields: Fields) -> str:
    """The kinds of the layers, if an MLP is a layer of its own."""
    types, letters = list(map(str, fields.listing("layers_block_type"))), _LAYER_TYPES | {"mlp": "-", "moe": "E"}
    spelt_out = "".join(letters.get(kind, "?") for kind in types) if {"mlp", "moe"} & set(types) else ""
    return str(fields.get("hybrid_override_pattern") or spelt_out)


def _mlp_width(fields: Fields, hidden: int, *, gated: bool) -> int:
    spellings = "intermediate_size", "ffn_dim", "n_inner", "ffn_hidden_size"
    beside_experts = "dense_intermediate_size", "first_dense_intermediate_size", "prefix_dense_intermediate_size"
    width = fields.size("intermediate_size_mlp", *beside_experts, default=0)
    width = width or fields.size(*spellings, default=None if gated else 4 * hidden)
    return width // 2 if fields.get("width_includes_gate") else width


def _is_gated(fields: Fields) -> bool:
    activation = fields.get("hidden_act", "mlp_hidden_act", "activation_function", "activation", default="silu")
    by_activation = (gated for name, gated in _GATED_BY_ACTIVATION.items() if name in str(activation).lower())
    if (gated := fields.get("gated_mlp", default=next(by_activation, None))) is None:
        raise HardwareError(f"its activation ({activation}) is unknown; add gated_mlp: true or false")
    return bool(gated)


def _layer_kinds(fields: Fields, layers: int, blocks: str) -> str:
    def all_but_every(interval: int, kind: str) -> str:
        return "".join(kind if (layer + 1) % interval else "*" for layer in range(layers))

    if set(map(str, fields.listing("attn_type_list"))) - {"1"}:
        raise HardwareError("it has recurrent layers of a kind that is not simulated (attn_type_list)")
    windowed = fields.get("sliding_window") and fields.get("use_sliding_window", default=True)
    pattern, chunked = fields.get("sliding_window_pattern"), fields.get("attention_chunk_size")
    if types := fields.listing("layer_types"):
        if unknown := [kind for kind in types if str(kind) not in _LAYER_TYPES]:
            raise HardwareError(f"it has layers of a kind that is not simulated ({unknown[0]})")
        kinds = "".join(_LAYER_TYPES[kind] for kind in types)
        fields.get("prefix_dense_sliding_window_pattern")  # The list has taken it in.
    elif blocks:
        kinds = blocks
    elif interval := fields.size("full_attention_interval", default=0):
        kinds = all_but_every(interval, "M")
    elif chunked:  # Layers without rotary positions see everything.
        kinds = "".join("W" if rotary else "*" for rotary in fields.listing("no_rope_layers"))
        kinds = kinds or all_but_every(fields.size("no_rope_layer_interval"), "W")
    elif windowed and pattern:
        kinds = all_but_every(fields.size("sliding_window_pattern"), "W")
    else:
        kinds = ("*" * fields.size("max_window_layers", default=0) + ("W" if windowed else "*") * layers)[:layers]
    if len(kinds) != layers or set(kinds) - set("*WME-"):
        raise HardwareError(f"its pattern of layers does not describe {layers} layers of known kinds")
    if not set(kinds) & set("*W"):
        raise HardwareError("it has no attention layer, and so no KV cache to simulate")
    return kinds


def _attention(fields: Fields, hidden: int, kinds: str) -> Attention:
    heads = fields.size("num_attention_heads_per_layer", default=0) or fields.size("num_attention_heads", "n_head")
    layers = kinds.count("*") + kinds.count("W")
    window = fields.size("attention_chunk_size", "sliding_window") if "W" in kinds else 0
    if window >= fields.size("max_position_embeddings", default=window + 1):  # No sequence reaches it.
        window, kinds = 0, kinds.replace("W", "*")
    if latent_dim := fields.size("kv_lora_rank", default=0):
        rotary_dim, plain_dim = fields.size("qk_rope_head_dim"), fields.size("qk_nope_head_dim", default=128)
        return LatentAttention(
            layers, heads, 1, plain_dim + rotary_dim, kinds.count("W"), window,
            latent_dim=latent_dim, rotary_dim=rotary_dim, value_dim=fields.size("v_head_dim", default=plain_dim),
            query_rank=fields.size("q_lora_rank", default=0),
        )  # fmt: skip
    head_dim = fields.size("head_dim", "attention_head_dim", "kv_channels", default=hidden // heads or None)
    if fields.size("v_head_dim", default=head_dim) != head_dim:
        raise HardwareError("it has values of another size than its keys (v_head_dim), which is not simulated")
    kv_heads = fields.size(
        "num_key_value_heads_per_layer", "num_key_value_heads", "num_kv_heads", "multi_query_group_num", default=heads
    )
    if fields.get("multi_query") and not fields.get("new_decoder_architecture"):
        kv_heads = 1
    # A gate for each head is too small to count.
    gated = bool(fields.get("attn_output_gate")) or fields.get("gating") == "per-element"
    normed = bool(fields.get("use_qk_norm", "qk_layernorm", "qk_norm"))
    return Attention(layers, heads, kv_heads, head_dim, kinds.count("W"), window, gated, normed)


def _expert_count(fields: Fields) -> int:
    count = fields.size("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts", default=0)
    return count if count > 1 else 0


def _layers_with_experts(fields: Fields, layers: int) -> Sequence[int]:
    first = fields.size(
        "first_k_dense_replace", "moe_layer_start_index", "moe_layer_num_skipped", "num_dense_layers", default=0
    )
    step = fields.size(
        "decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_freq", "moe_layer_interval", default=1
    )
    dense = fields.listing("mlp_only_layers")
    last = layers if fields.get("moe_layer_end_index") == -1 else fields.size("moe_layer_end_index", default=layers)
    listed = fields.listing("moe_layers")
    if types := fields.listing("mlp_layer_types"):
        if len(types) != layers or set(map(str, types)) - {"dense", "sparse"}:
            raise HardwareError(f"mlp_layer_types does not describe {layers} layers, each dense or sparse")
        return [layer for layer, kind in enumerate(types) if kind == "sparse"]
    if listed:
        return [layer for layer in range(layers) if layer in listed]
    return [n for n in range(layers) if first <= n <= last and (n + 1) % step == 0 and n not in dense]


def _experts(fields: Fields, layers: int) -> Experts:
    if not (count := _expert_count(fields)):
        fields.get("num_experts_per_tok")
        return Experts(count=0)
    per_token = fields.size("num_experts_per_tok", "experts_per_token", "moe_k", "moe_topk")
    if per_token > count:
        raise HardwareError(f"it routes a token to {per_token} of only {count} experts")
    width = fields.size("expert_hidden_dim", "moe_intermediate_size", "intermediate_size")
    shared = (
        fields.size("n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert", default=0)
        * width
    )
    shared_widths = "shared_expert_intermediate_size", "moe_shared_expert_intermediate_size", "shared_intermediate_size"
    return Experts(layers, count, per_token, width, fields.size(*shared_widths, default=shared))


def _state_layers(fields: Fields, hidden: int, layers: int) -> StateLayers:
    if not layers:
        if fields.get("layer_types"):  # Which then overrules the sizes of layers that are not there.
            fields.ignore("mamba_")
        return StateLayers()
    if fields.get("linear_num_value_heads"):  # Gated DeltaNet.
        heads, key_dim = fields.size("linear_num_value_heads"), fields.size("linear_key_head_dim")
        inner, keys = heads * fields.size("linear_value_head_dim"), fields.size("linear_num_key_heads") * key_dim
        kernel, gates = fields.size("linear_conv_kernel_dim"), 2 * heads
    else:  # Mamba-2.
        heads, key_dim = fields.size("mamba_num_heads", "mamba_n_heads"), fields.size("ssm_state_size", "mamba_d_state")
        inner, keys = (
            heads * fields.size("mamba_head_dim", "mamba_d_head"),
            fields.size("n_groups", "mamba_n_groups") * key_dim,
        )
        kernel, gates = fields.size("conv_kernel", "mamba_d_conv"), heads
        fields.get("mamba_expand", "mamba_chunk_size")
    dtype = fields.get("mamba_ssm_cache_dtype", "mamba_ssm_dtype")
    convolved = inner + 2 * keys
    params = hidden * (convolved + 2 * inner + gates) + kernel * convolved
    narrow = (inner * key_dim + (kernel - 1) * convolved) * ACTIVATION_BYTES
    wide = narrow + inner * key_dim * ACTIVATION_BYTES
    stated = wide if dtype == "float32" else narrow
    return StateLayers(layers, params, stated, float32_state_bytes=stated if dtype else wide)


def _vision_params(tower: Fields) -> int:
    """Taken for a plain transformer. One of another shape is not counted."""
    with suppress(HardwareError):
        hidden = tower.size("embed_dim", "hidden_size")
        width = tower.size("intermediate_size", default=4 * hidden)
        matrices = 3 if tower.get("hidden_act") == "silu" else 2
        return tower.size("num_hidden_layers", "depth") * hidden * (4 * hidden + matrices * width)
    return 0
