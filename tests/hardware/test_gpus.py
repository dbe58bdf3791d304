import pytest

from hardware import GPU, find_gpu, gpu_presets
from tests.helpers import replay

H100 = {"memory_gb": 80, "memory_bandwidth_gb_s": 3350, "bf16_dense_tflops": 989}


@pytest.mark.parametrize(
    ("figures", "vendor", "mesh"),
    [
        ({"name": "AMD Instinct MI300X"}, "amd", True),
        ({"name": "mi450"}, "amd", True),
        ({"vendor": "AMD", "interconnect_gb_s_per_direction": 64}, "amd", False),
        ({"name": "mi450", "vendor": "nvidia"}, "nvidia", False),
        ({"name": "B200 on AMD EPYC"}, "nvidia", False),
    ],
)
def test_a_gpu_follows_its_maker(figures, vendor, mesh):
    gpu = GPU.model_validate(H100 | {"interconnect_gb_s_per_direction": 448} | figures)
    assert (gpu.vendor, gpu.mesh) == (vendor, mesh)


@pytest.mark.parametrize(
    ("gpu", "mxfp4", "nvfp4"), [("b200", 8, 4), ("rtx-pro-6000", 16, 4), ("mi355x", 8, 16), ("h200", 16, 16)]
)
def test_4_bit_weights_are_unpacked_where_engines_have_no_kernel(gpu, mxfp4, nvfp4):
    assert [find_gpu(gpu).arithmetic(dtype)[0] for dtype in ("mxfp4", "nvfp4")] == [mxfp4, nvfp4]


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ({"memory_gb": 81559}, "MiB"),
        ({"name": "MI300X", "vendor": "nvidia"}, "vendor"),
        ({"memory_bandwidth_gb_s": 3.35}, "TB/s"),
        ({"bf16_dense_tflops": 1979}, "sparsity"),
    ],
)
def test_a_figure_in_another_unit_is_pointed_out(slip, words):
    assert any(words in note for note in replay([(0, 16, 1)], {"gpu": H100 | slip}).notes)


def test_no_preset_looks_like_a_slip():
    assert not [slip for gpu in gpu_presets().values() for slip in gpu.slips()]


@pytest.mark.parametrize(
    ("main", "dtype", "words"),
    [({"gpu": "mi300x", "engine": "trtllm"}, "bf16", "on AMD"), ({"gpu": "b200"}, "int8", "int8")],
)
def test_validated_parts_can_make_an_unvalidated_whole(main, dtype, words):
    assert words in replay([(0, 16, 1)], main, weight_dtype=dtype).summary.unvalidated
