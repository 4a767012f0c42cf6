import itertools

import pytest
import torch

from deepvfa.engine.inductor import matmul


@pytest.mark.parametrize("bypasses_mkl", [False, True])
@pytest.mark.parametrize("batch_shape", [(), (2,)], ids=str)
def test_decomposed_matmul_matches_original(bypasses_mkl, batch_shape, monkeypatch):
    monkeypatch.setattr(matmul, "should_bypass_mkl", lambda: bypasses_mkl)
    decomposed_count = 0
    for row_count, inner_size, column_count in itertools.product([1, 2, 9, 13, 32, 84], repeat=3):
        a, b = torch.randn(*batch_shape, row_count, inner_size), torch.randn(*batch_shape, inner_size, column_count)
        layouts = [(operand, operand.mT.contiguous().mT) for operand in (a, b)]  # row-major and column-major
        for x, y in itertools.product(*layouts):
            if (result := matmul.decompose_matmul(x, y)) is not NotImplemented:
                decomposed_count += 1
                assert result.shape == (*batch_shape, row_count, column_count)
                assert (result - a @ b).abs().max() < 1e-4
    skinny_count, tiled_count = 6**3 - 4**3, bypasses_mkl * 2 * 4**2
    assert decomposed_count == 4 * (skinny_count + tiled_count)


@pytest.mark.parametrize(
    ("cpu_name", "has_avx512", "expected"),
    [
        pytest.param("AMD EPYC", True, True, marks=pytest.mark.slow),  # imports Inductor
        ("AMD EPYC", False, False),
        ("Intel Xeon", True, False),
    ],
)
def test_tuned_matmul_is_enabled_on_amd_with_avx512(cpu_name, has_avx512, expected, monkeypatch):
    """Fails on any processor if the installed PyTorch lacks an interface that the tuned path needs."""
    capabilities = dict(torch.cpu.get_capabilities())
    assert capabilities.keys() >= {"cpu_name", "avx512_f"} or capabilities["architecture"] != "x86_64"
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: capabilities | {"cpu_name": cpu_name, "avx512_f": has_avx512}
    )
    assert matmul.should_bypass_mkl() == expected
