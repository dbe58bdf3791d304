import csv
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hardware import MODEL_PRESETS, HardwareError, Shard, find_gpu, find_model
from tests import helpers

SMALL = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 3,
    "intermediate_size": 100,
    "vocab_size": 1000,
    "hidden_act": "silu",
    "max_position_embeddings": 512,
}
ATTENTION, MLP, TABLES = 64 * 64 * 2 + 64 * 32 * 2, 3 * 64 * 100, 2 * 64_000


def shard(model, gpu="h100-sxm", weights="bf16", kv="bf16", **split):
    return Shard(find_model(str(model)), find_gpu(gpu), weights, kv, **split)


@pytest.fixture
def config(tmp_path):
    def write(**fields):
        (tmp_path / "config.json").write_text(json.dumps(SMALL | fields))
        return str(tmp_path)

    return write


@pytest.mark.parametrize(
    ("fields", "normed"),
    [
        ({}, False),
        ({"use_qk_norm": True}, True),
        ({"qk_layernorm": True}, True),
        ({"model_type": "qwen2"}, False),
        ({"model_type": "qwen3"}, True),
        ({"text_config": {"model_type": "qwen3_vl_text"}}, True),
        ({"model_type": "qwen3", "use_qk_norm": False}, False),
    ],
)
def test_norms_on_queries_and_keys_are_stated_or_go_with_the_family(config, fields, normed):
    assert find_model(config(**fields)).attention.head_norms == normed


def test_dense_parameters_by_hand(config):
    assert find_model(config()).total_params == 3 * (ATTENTION + MLP) + TABLES
    assert find_model(config(tie_word_embeddings=True)).total_params == 3 * (ATTENTION + MLP) + 64_000
    assert find_model(config(hidden_act="relu")).total_params == 3 * (ATTENTION + 2 * 6400) + TABLES
    assert find_model(config(hidden_act=" GELU", model_type="llama")).total_params == 3 * (ATTENTION + MLP) + TABLES


@pytest.mark.parametrize("fields", [{"gating": "per-element"}, {"model_type": "muse_glimmer_text"}])
def test_a_gate_on_attentions_output_is_one_more_matrix(config, fields):
    assert find_model(config(**fields)).total_params == 3 * (ATTENTION + 64 * 64 + MLP) + TABLES


def test_expert_parameters_by_hand(config):
    experts = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 10, "n_shared_experts": 1}
    model, expert = find_model(config(**experts, first_k_dense_replace=1)), 3 * 64 * 10
    always = 3 * ATTENTION + MLP + TABLES + 2 * (expert + 8 * 64)
    assert (model.total_params, model.active_params) == (always + 2 * 8 * expert, always + 2 * 2 * expert)


@pytest.mark.parametrize("tp", [8, 16])
def test_kv_heads_are_copied_not_split(tp):
    assert shard("llama-3.3-70b", tp=tp).kv_bytes_per_token_per_gpu == 40_960


def test_a_declared_head_size_is_used(config):
    assert shard("qwen3-32b").kv_bytes == 262_144
    assert shard(config(head_dim=128), kv="fp8").kv_bytes == 2 * 3 * 2 * 128


@pytest.mark.parametrize("tp", [1, 4])
def test_latent_attention_is_known_by_its_fields_and_whole_on_every_gpu(config, tp):
    latent = config(num_hidden_layers=61, kv_lora_rank=512, qk_rope_head_dim=64, model_type="brand_new")
    assert shard(latent, tp=tp).kv_bytes_per_token_per_gpu == 70_272


def test_a_pipeline_divides_layers_and_data_parallel_ranks_share_only_experts():
    assert shard("llama-3.1-8b", pp=3).kv_bytes_per_token_per_gpu == 131_072 * 11 // 32
    whole, ranks = shard("qwen3-30b-a3b"), shard("qwen3-30b-a3b", dp=4, ep=4)
    assert whole.weight_bytes_per_gpu - ranks.weight_bytes_per_gpu == 2 * 28_991_029_248 * 3 // 4
    assert ranks.kv_bytes_per_token_per_gpu == whole.kv_bytes_per_token_per_gpu


def test_gpt_oss_keeps_all_but_its_experts_in_16_bits():
    assert shard("gpt-oss-120b", weights="mxfp4").weight_bytes_per_gpu == pytest.approx(
        114_701_598_720 * 4.25 / 8 + 2 * (116_829_156_672 - 114_701_598_720), rel=0.002
    )


@pytest.mark.parametrize(
    ("quantisation", "dtype"),
    [
        ({"quant_method": "gptq", "bits": 8}, "int8"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "nvfp4"),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {"a": {"weights": {"num_bits": 8, "type": "float"}}},
            },
            "fp8",
        ),
        (
            {"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {"num_bits": 4, "type": "int"}}}},
            "int4",
        ),
    ],
)
def test_a_checkpoints_precision_is_read(config, quantisation, dtype):
    assert find_model(config(quantization_config=quantisation)).weight_dtype == dtype


def test_weight_only_checkpoints_multiply_in_16_bits(config):
    group = {"weights": {"num_bits": 8, "type": "int"}, "input_activations": None}
    bits = [
        shard(config(quantization_config={"config_groups": {"a": group | activations}}), weights="int8").arithmetic(
            "int8"
        )[0]
        for activations in ({}, {"input_activations": {"num_bits": 8}})
    ]
    assert bits == [16, 8]


@pytest.mark.parametrize(("skipped", "attention_bytes"), [("*self_attn*", 2), ("self_attn.q_norm", 1)])
def test_modelopts_own_file_and_its_exclusions_are_read(config, tmp_path, skipped, attention_bytes):
    scheme = {"quantization": {"quant_algo": "FP8", "exclude_modules": [skipped]}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(scheme))
    assert find_model(config()).weight_dtype == "fp8"
    assert shard(config(), weights="fp8").weight_bytes_per_gpu == 3 * (attention_bytes * ATTENTION + MLP) + 2 * TABLES


def test_a_list_says_which_layers_have_experts(config):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 10}
    model = find_model(config(**experts, mlp_layer_types=["dense", "dense", "sparse"]))
    assert model.total_params == 3 * ATTENTION + 2 * MLP + 4 * (3 * 64 * 10 + 64) + TABLES


def test_blocks_may_be_spelt_out_instead_of_counted(config):
    model = find_model(config(num_hidden_layers=None, layers_block_type=["full_attention", "mlp", "mlp"]))
    assert model.total_params == ATTENTION + 2 * MLP + TABLES


@pytest.mark.parametrize(
    "fields",
    [
        {"_sliding_window_pattern": 6},
        {"attn_type_list": [1, 1, 1], "use_cla": False, "cla_share_factor": 2},
        {"layer_types": ["attention"] * 3, "mamba_d_state": 128},
        {"intermediate_size": [100] * 3},
        {"enable_moe_fp32_combine": True, "expert_selection_fn": "softmax", "linear_dt_max": 0.1},
        {"gating": "per-head"},
        {"num_key_value_heads_per_layer": [2] * 3, "word_embed_proj_dim": 64},
    ],
)
def test_a_field_that_changes_nothing_is_no_reason_to_refuse(config, fields):
    assert find_model(config(**fields)).total_params == 3 * (ATTENTION + MLP) + TABLES


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"index_topk": 2048}, "sparse attention"),
        ({"mamba_d_state": 16}, "recurrent layers.*mamba_d_state"),
        ({"layer_types": ["conv"] * 3}, r"not simulated \(conv\)"),
        ({"layer_types": ["indexed_attention"] * 3, "linear_conv_kernel_dim": 4}, "indexed_attention"),
        ({"is_encoder_decoder": True}, "an encoder"),
        *(({"architectures": [name]}, "an encoder") for name in ("BertModel", "XLMRobertaForSequenceClassification")),
        ({"zero_expert_num": 4}, "zero_expert_num"),
        ({"num_kv_shared_layers": 2}, "KV shared between layers"),
        ({"num_key_value_heads_per_layer": [2, 1, 2]}, "different shapes.*num_key_value_heads_per_layer"),
        ({"per_layer_config": {"1": {"head_dim": 32}}}, "different shapes.*per_layer_config"),
        ({"word_embed_proj_dim": 32}, "word_embed_proj_dim"),
        ({"L_cycles": 3}, "looped layers"),
        ({"hidden_act": "mystery"}, "mystery"),
        ({"hidden_size": None}, "no hidden_size"),
        ({"vocab_size": "many"}, "vocab_size must be a positive whole number"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "aqlm.*set weight_dtype"),
    ],
)
def test_what_cannot_be_sized_is_refused_by_name(config, fields, cause):
    with pytest.raises(HardwareError, match=cause):
        find_model(config(**fields))


def test_a_config_in_the_hubs_cache_keeps_the_precision_beside_its_link(config, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "config.json").symlink_to(f"{config()}/config.json")
    (snapshot / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    scenario = helpers.scenario({"trace": "t"}, model=str(snapshot / "config.json"))
    assert find_model(scenario.model).weight_dtype == "fp8"


def test_a_hub_id_fetches_the_config_alone(config, monkeypatch):
    files = {("org/tiny", "config.json"): f"{config()}/config.json"}
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=lambda *file: files[file]))
    assert find_model("org/tiny").layers == 3
    with pytest.raises(HardwareError, match=r"cannot fetch org/gated/config\.json.*HF_TOKEN"):
        find_model("org/gated")


def test_the_pool_leaves_room_for_activations():
    llama = shard("llama-3.1-8b", "rtx-4090")
    blocks = llama.memory_budget(0.9, 256, 2048).kv_cache // (16 * llama.kv_bytes)
    assert blocks == pytest.approx(2588, rel=0.03)  # What vLLM measured.


@pytest.mark.parametrize(
    ("model", "tp", "gib"), [("llama-3.1-8b", 1, 58.11), ("qwen2.5-7b", 1, 58.53), ("qwen2.5-7b", 2, 63.84)]
)
def test_the_pool_is_near_vllms_on_an_h100(model, tp, gib):
    # From llm-d-incubation/llm-d-planner's accuracy report, for vLLM 0.19.
    assert shard(model, tp=tp).memory_budget(0.95, 1024, 8192).kv_cache / 2**30 == pytest.approx(gib, abs=0.3)


@pytest.mark.parametrize(
    ("gpu", "gib"), [("rtx-4090", 23.52), ("l40s", 44.39), ("h100-sxm", 79.19), ("h200", 139.81), ("b200", 178.35)]
)
def test_usable_memory_is_what_cuda_reports(gpu, gib):
    assert shard("llama-3.1-8b", gpu).memory_budget(1, 1, 1).usable / 2**30 == pytest.approx(gib, abs=0.11)


@pytest.mark.parametrize(("split", "width"), [({}, 2944), ({"tp": 4}, 4 * 768), ({"tp": 4, "ep": 4}, 2944)])
def test_mxfp4_experts_are_padded_to_whole_tiles(split, width):
    padded = shard("gpt-oss-120b", weights="mxfp4", **split)
    values = 36 * 128 * 3 * (width * 3072 - 2880 * 2880) / padded.gpus
    assert padded.memory_budget(1, 1, 1).extra_weights == pytest.approx(values * 4.25 / 8)
    assert shard("gpt-oss-120b", **split).memory_budget(1, 1, 1).extra_weights == 0


@pytest.mark.parametrize(
    ("tower", "params"),
    [
        ({"num_hidden_layers": 2, "hidden_size": 10, "intermediate_size": 30}, 2 * (400 + 600)),
        ({"depth": 2, "hidden_size": 10, "intermediate_size": 30, "hidden_act": "silu"}, 2 * (400 + 900)),
        ({"depth": 2, "embed_dim": 10, "hidden_size": 64}, 2 * (400 + 800)),
        ({"depth": [2, 6], "hidden_size": 10}, 0),
    ],
)
def test_a_vision_tower_takes_memory_but_is_no_part_of_the_text_model(config, tower, params):
    multimodal = shard(config(vision_config=tower), tp=2)
    assert multimodal.memory_budget(1, 1, 1).extra_weights == params
    assert multimodal.model.total_params == 3 * (ATTENTION + MLP) + TABLES


@pytest.mark.parametrize(("model", "sizes"), [("phi-4", [1, 2]), ("glm-4.5", [1, 2, 4, 8, 16])])
def test_engines_want_whole_kv_heads_and_equal_slices_of_the_vocabulary(model, sizes):
    assert [tp for tp in range(1, 17) if find_model(model).engines_split_over(tp)] == sizes


@pytest.mark.parametrize(
    ("find", "name", "hint"), [(find_gpu, "h100", "h100-sxm"), (find_model, "lama-3.1-8b", "llama")]
)
def test_an_unknown_name_suggests_a_known_one(find, name, hint):
    with pytest.raises(HardwareError, match=f"Did you mean .*{hint}"):
        find(name)


@pytest.mark.parametrize(
    ("model", "split", "cause"),
    [
        ("llama-3.1-8b", {"tp": 3}, "1, 2, 4, 8, 16"),
        ("llama-3.1-8b", {"dp": 2}, "no experts"),
        ("llama-3.1-8b", {"pp": 33}, "32 layers"),
        ("mixtral-8x7b", {"tp": 2, "ep": 4}, "must divide"),
    ],
)
def test_a_split_that_cannot_work_is_refused(model, split, cause):
    with pytest.raises(HardwareError, match=cause):
        shard(model, **split)


def test_every_real_config_is_sized_right(shared):
    sized = []
    for row in csv.DictReader((shared / "models/expected.csv").read_text().splitlines()):
        whole = shard(shared / "models" / row["file"])
        model, attention = whole.model, whole.model.attention
        expected = int(row["total_params"]), int(row["active_params"])
        assert (model.total_params, model.active_params) == pytest.approx(expected, rel=0.002), row["file"]
        assert (whole.kv_bytes, attention.windowed_layers, attention.window_tokens) == tuple(
            int(row[column] or 0) for column in ("kv_bytes_per_token_bf16", "windowed_layers", "window_tokens")
        )
        sized.append(replace(model, name=""))
    drafts = {"llama-3.2-1b": 1_235_814_400, "qwen3-0.6b": 596_049_920}  # Their checkpoints' counts.
    assert {name: find_model(name).total_params for name in drafts} == pytest.approx(drafts, rel=0.0002)
    for name in MODEL_PRESETS.keys() - drafts:
        assert replace(find_model(name), name="") in sized, name


def test_gpu_presets_match_their_datasheets(shared):
    names = {"h200-sxm": "h200", "rtx-pro-6000-server": "rtx-pro-6000"}
    for row in csv.DictReader((shared / "gpus.csv").read_text().splitlines()):
        gpu = find_gpu(names.get(row["gpu"].lower(), row["gpu"]))
        assert gpu.memory_gb / float(row["memory_gb_nominal"]) in (1, 15 / 16)
        for column in ("memory_bandwidth_gb_s", "interconnect_gb_s_per_direction", *(c for c in row if "tflops" in c)):
            if row[column]:
                assert getattr(gpu, column) == (None if row[column] == "n/a" else float(row[column]))
