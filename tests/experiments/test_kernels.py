from statistics import median

import pytest

from experiments.kernels.compare import OUR_TIMINGS, System, decoding, matrices, prefill

HEADS = "batch_size,isl,step,num_heads,num_key_value_heads,head_dim,attn_dtype,kv_cache_dtype,latency\n"


@pytest.fixture
def system(tmp_path):
    return System("h100-sxm", "vllm", tmp_path)


def test_matrices_are_scaled_from_the_nearest_shape(system):
    # Both read 1,000 GB/s, and the model has 15.0 GB outside its embeddings.
    rows = [f"float16,{m},{n},4096,{2 * n * 4096 / 1e9}" for m in (1, 16) for n in (4096, 32768)]
    (system.folder / "gemm_perf.txt").write_text("\n".join(["gemm_dtype,m,n,k,latency", *rows, "float16,16,64,64,9"]))
    ours_s = system.pool("llama-3.1-8b").cost.terms_s(0, 0, 16, 1, 0, 0)[0]
    assert list(matrices("bf16", 16, system)) == pytest.approx([ours_s / 15.0e-3], rel=0.002)
    assert list(matrices("fp8", 16, system)) == []


def test_only_long_work_on_the_models_own_heads_is_compared(system):
    rows = ["128,1,1023,32,8,128", "1,1,1023,32,8,128", "128,1,1023,32,4,128", "2,4096,0,32,8,128"]
    for table in ("generation", "context"):
        text = HEADS + "".join(f"{row},float16,float16,0.5\n" for row in rows)
        (system.folder / f"{table}_attention_perf.txt").write_text(text)
    cost = system.pool("llama-3.1-8b").cost
    assert list(decoding("llama-3.1-8b", "bf16", system)) == pytest.approx([2**17 * cost.kv_token_s / 16e-3])
    assert list(prefill("llama-3.1-8b", "bf16", 4096, system)) == pytest.approx([4096 * 4097 * cost.pair_s / 16e-3])


@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
@pytest.mark.parametrize("tokens", [16, 128, 256, 512, 8192])
def test_matrices_take_as_long_as_on_a_real_h200(dtype, tokens):
    assert list(matrices(dtype, tokens, System("h200", "vllm", OUR_TIMINGS))) == pytest.approx([1], rel=0.12)


def test_long_attention_takes_as_long_as_on_a_real_h200():
    h200, model = System("h200", "vllm", OUR_TIMINGS), "llama-3.1-8b"
    cases = decoding(model, "bf16", h200), prefill(model, "bf16", 4096, h200), prefill(model, "bf16", 16384, h200)
    assert [median(ratios) for ratios in cases] == pytest.approx([1, 1, 1], rel=0.12)
