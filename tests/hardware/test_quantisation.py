"""Checkpoints whose matrices differ in format, sized by hand."""

import pytest

from hardware import MODEL_PRESETS, HardwareError, Shard, find_gpu
from hardware.architecture import model_from_config
from tests.hardware.test_sizes import ATTENTION, MLP, SMALL, TABLES

QUERY, KEYS_AND_VALUES, OUT, DOWN = 64 * 64, 2 * 64 * 32, 64 * 64, 64 * 100
EXPERT, ROUTER = 3 * 64 * 10, 4 * 64
MIXTURE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 10, "n_shared_experts": 1}
FP8 = {"weights": {"num_bits": 8, "type": "float"}, "input_activations": {"num_bits": 8}}
FP4 = {"weights": {"num_bits": 4, "type": "float", "group_size": 16}}


def stored(scheme, config=SMALL, asked=None):
    model = model_from_config("m", config | {"quantization_config": scheme})
    return Shard(model, find_gpu("b200"), asked or model.weight_dtype, "bf16")


@pytest.mark.parametrize(
    ("names", "spared"),
    [
        (["lm_head", "model.layers.0.input_layernorm", "mlp.gate", "model.layers.3*"], 0),
        (["vision_tower.vision_model.encoder.layers.0.self_attn.q_proj", "re:.*visual.*", "mtp*"], 0),
        (["model.layers.0.self_attn.q_proj"], QUERY),
        (["k_proj", "v_proj"], 3 * KEYS_AND_VALUES),
        (["model.layers.*.self_attn.o_proj"], 3 * OUT),
        (["language_model.model.layers.1.self_attn*", "model.layers.1.self_attn.o_proj"], ATTENTION),
        (["re:.*fc.*", "fc1", "model.decoder.*", ""], 0),
        (["re:.*v_proj", "re:.*up_proj"], 3 * (KEYS_AND_VALUES / 2 + DOWN)),
        (["gate_proj"], 3 * DOWN),
        (["model.layers.2."], ATTENTION + MLP),
        ([r"re:model\.layers\.[01]\.mlp\.down_proj$"], 2 * DOWN),
        (["re:^(?!.*mlp).*"], 3 * ATTENTION),
    ],
)
@pytest.mark.parametrize("key", ["ignore", "ignored_layers", "modules_to_not_convert"])
def test_only_the_matrices_named_stay_in_16_bits(key, names, spared):
    weight_bytes = stored({"quant_method": "fp8", key: names}).weight_bytes_per_gpu
    assert weight_bytes == 3 * (ATTENTION + MLP) + spared + 2 * TABLES


@pytest.mark.parametrize(
    ("names", "spared"),
    [
        (["*.mlp.shared_expert.*"], 2 * EXPERT),
        ([r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"], MLP),
        ([f"model.layers.2.mlp.experts.{n}.down_proj" for n in range(4)], 4 * EXPERT // 3),
        (["model.layers.2.mlp.experts.3.down_proj"], EXPERT // 3),
        (["model.layers.1.mlp"], 5 * EXPERT),
    ],
)
def test_dense_shared_and_routed_mlps_are_told_apart(names, spared):
    deployed = stored({"quant_method": "fp8", "ignore": names}, SMALL | MIXTURE | {"first_k_dense_replace": 1})
    assert deployed.weight_bytes_per_gpu == 3 * ATTENTION + MLP + 2 * (5 * EXPERT + ROUTER) + spared + 2 * TABLES


@pytest.mark.parametrize(
    "scheme",
    [
        {
            "quant_method": "compressed-tensors",
            "config_groups": {
                "a": FP8 | {"targets": ["re:.*self_attn.*"]},
                "b": FP4 | {"targets": ["Linear", "lm_head"]},
                "cache": {"targets": ["LlamaAttention"], "input_activations": {"num_bits": 8}},
            },
        },
        {
            "quant_algo": "MIXED_PRECISION",
            "quantized_layers": {
                **{f"model.layers.{n}.self_attn.{m}_proj": {"quant_algo": "FP8"} for n in range(3) for m in "qkvo"},
                **{f"model.layers.{n}.mlp": {"quant_algo": "W4A16_NVFP4"} for n in range(3)},
                "lm_head": {"quant_algo": "W4A16_NVFP4"},
            },
        },
    ],
)
def test_each_group_of_a_mixed_checkpoint_has_its_own_format(scheme):
    deployed = stored(scheme)
    assert deployed.weight_bytes_per_gpu == 3 * ATTENTION + (3 * MLP + TABLES / 2) * 4.5 / 8 + TABLES
    assert (deployed.weight_dtype, deployed.arithmetic("nvfp4")[0], deployed.arithmetic("fp8")[0]) == ("nvfp4", 16, 8)
    assert stored(scheme, asked="fp8").weight_bytes_per_gpu == 3 * (ATTENTION + MLP) + 2 * TABLES


@pytest.mark.parametrize(
    ("scheme", "bits"),
    [
        ({"quant_method": "awq", "bits": 4}, 4 + 20 / 128),
        ({"quant_method": "gptq", "bits": 4, "group_size": 32}, 4 + 20 / 32),
        ({"quant_method": "gptq", "bits": 4, "group_size": -1}, 4),
        ({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp4"}}}, 4 + 8 / 32),
    ],
)
def test_smaller_groups_carry_more_scales(scheme, bits):
    assert stored(scheme).weight_bytes_per_gpu == round(3 * (ATTENTION + MLP) * bits / 8 + 2 * TABLES)


GPTQ = {"quant_method": "gptq", "bits": 8}


@pytest.mark.parametrize(
    ("scheme", "more_than_8_bits"),
    [
        (GPTQ | {"dynamic": {"lm_head": {}, "-:.*attn.*": {}}}, 3 * ATTENTION),
        (GPTQ | {"dynamic": {"+:.*down_proj": {"bits": 4, "group_size": -1}}}, -3 * DOWN / 2),
        (GPTQ | {"modules_in_block_to_quantize": [["mlp.up_proj", "mlp.gate_proj"], ["mlp.down_proj"]]}, 3 * ATTENTION),
        (GPTQ | {"lm_head": True}, -TABLES / 2),
        (
            {"quant_method": "auto-round", "bits": 8, "extra_config": {"model.layers.0.mlp.down_proj": {"bits": 16}}},
            DOWN,
        ),
        ({"quant_method": "quark", "global_quant_config": {"weight": [{"dtype": "int4"}, {"dtype": "int8"}]}}, 0),
        (
            {"quant_method": "compressed-tensors", "config_groups": {"a": FP8}, "ignore": ["model.layers.0.self_attn"]},
            0,
        ),
        ({"config_groups": {"a": FP8 | {"targets": ["re:.*_proj"]}, "shadowed": FP4 | {"targets": ["re:.*mlp.*"]}}}, 0),
    ],
)
def test_each_tool_says_in_its_own_way_what_is_quantised(scheme, more_than_8_bits):
    assert stored(scheme).weight_bytes_per_gpu == 3 * (ATTENTION + MLP) + more_than_8_bits + 2 * TABLES


def test_experts_can_be_named_by_class_and_have_their_own_format():
    groups = {"a": FP8, "b": FP4 | {"targets": ["FusedMoE"]}}
    deployed = stored({"config_groups": groups}, SMALL | MIXTURE)
    assert (deployed.dense_dtype, deployed.expert_dtype, deployed.expert_bytes) == (
        "fp8",
        "nvfp4",
        3 * EXPERT * 4.5 / 8,
    )


def test_w4afp8_has_4_bits_only_in_its_routed_experts():
    deployed = stored({"quant_method": "w4afp8"}, SMALL | MIXTURE)
    assert (deployed.dense_dtype, deployed.expert_dtype) == ("fp8", "int4")


def test_16_bits_replace_a_checkpoint_that_is_only_partly_quantised():
    scheme = {"config_groups": {"a": FP8 | {"targets": ["re:.*self_attn.*"]}}}
    assert stored(scheme).weight_bytes_per_gpu == 3 * (ATTENTION + 2 * MLP) + 2 * TABLES
    assert stored(scheme, asked="bf16").weight_bytes_per_gpu == 2 * (3 * (ATTENTION + MLP) + TABLES)


def test_a_trillion_parameters_with_only_their_routed_experts_in_4_bits():
    group = {"weights": {"num_bits": 4, "type": "int", "group_size": 32, "symmetric": True}, "targets": ["Linear"]}
    spared = ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj.*"]
    deployed = stored({"config_groups": {"a": group}, "ignore": spared}, MODEL_PRESETS["kimi-k2"])
    total, routed = 1_026_408_209_408, 1_014_686_023_680
    assert deployed.weight_bytes_per_gpu == pytest.approx(routed * 4.5 / 8 + (total - routed) * 2, rel=1e-4)


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        ({"config_groups": {"a": FP8 | {"targets": ["re:.*strange_proj"]}}}, "no module that it quantises"),
        ({"quant_method": "fp8", "ignore": "self_attn"}, "ignore must be a list"),
        ({"quant_method": "fp8", "ignore": ["re:(never closed"]}, "no regular expression"),
        ({"quant_method": "fp8", "ignore": [f"re:{n}" for n in range(34_000)]}, "at most 100,000"),
    ],
)
def test_names_that_cannot_be_placed_are_refused(scheme, cause):
    with pytest.raises(HardwareError, match=cause):
        stored(scheme)
