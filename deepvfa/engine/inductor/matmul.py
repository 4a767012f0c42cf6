"""Matrix multiplication decompositions for Inductor on the CPU, which select the fastest kernel by shape."""

import torch
from torch import Tensor

from deepvfa.engine import private_api

MAX_SKINNY_DIMENSION = 8  # with a dimension this small, a fused loop is faster than a BLAS call
SIMD_WIDTH = 16  # floats in an AVX-512 register
MAX_ROW_TILES = 8  # enough independent accumulators to saturate the processor's adders
MIN_ONEDNN_MULTIPLICATIONS = 2**21  # each oneDNN call has an overhead of about 10 us


def decompose_matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b`, or NotImplemented if PyTorch's kernel is fastest. a: [..., M, K]; b: [..., K, N]."""
    row_count, inner_size, column_count = *a.shape[-2:], b.shape[-1]
    if a.dtype != torch.float32:
        return NotImplemented
    if column_count <= MAX_SKINNY_DIMENSION < row_count and a.stride(-2) == 1:
        # Transpose, so that the long dimension is the vectorized one.
        return private_api.force_contiguous(decompose_matmul(b.mT, a.mT)).mT
    tile_count = max(count for count in range(1, MAX_ROW_TILES + 1) if row_count % count == 0)
    is_small = row_count * inner_size * column_count < MIN_ONEDNN_MULTIPLICATIONS
    has_enough_tiles = tile_count >= 4 or tile_count == row_count > 1
    if should_bypass_mkl() and is_small and min(inner_size, column_count) > MAX_SKINNY_DIMENSION and has_enough_tiles:
        return _multiply_row_tiles(a, b, tile_count)
    if min(row_count, inner_size, column_count) <= MAX_SKINNY_DIMENSION:
        if inner_size <= MAX_SKINNY_DIMENSION < row_count and b.stride(-1) != 1:
            b = private_api.force_contiguous(b)
        return _multiply_by_reduction(a, b)
    if should_bypass_mkl() and not is_small and a.ndim == 2:
        # PyTorch's oneDNN wrapper would make a slower copy of a strided operand.
        a = a if a.stride(-1) == 1 else private_api.force_contiguous(a)
        return private_api.multiply_with_onednn(a, b)
    return NotImplemented


def decompose_addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `a @ b + bias` as two operators, so that the addition fuses with the activation that follows."""
    return a @ b + bias if a.dtype == torch.float32 and beta == alpha == 1 else NotImplemented


def should_bypass_mkl() -> bool:
    """Return whether to replace MKL, PyTorch's BLAS, by generated loops and oneDNN."""
    return is_amd_with_avx512() and private_api.supports_onednn_matmul()


def is_amd_with_avx512() -> bool:
    """Return whether this is a processor whose AVX-512 instructions MKL leaves unused. Inductor and oneDNN use them."""
    capabilities = torch.cpu.get_capabilities()
    return "AMD" in capabilities["cpu_name"] and bool(capabilities.get("avx512_f"))


def _multiply_by_reduction(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b` as a broadcast product and a sum, which Inductor fuses into one loop."""
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def _multiply_row_tiles(a: Tensor, b: Tensor, tile_count: int) -> Tensor:
    """Return `a @ b`, with the rows of `a` split into `tile_count` equal tiles.

    Inductor fuses the loops of the tiles into one, which keeps one accumulator per tile in a register.
    """
    column_count = b.shape[-1]
    if padding := -column_count % SIMD_WIDTH:  # a partial last vector would slow the whole loop
        b = torch.cat([b, b.new_zeros(*b.shape[:-1], padding)], -1)
    elif b.stride(-1) != 1:
        b = private_api.force_contiguous(b)
    a, b = map(private_api.get_realize_operator(), (a, b))
    return torch.cat([_multiply_by_reduction(tile, b) for tile in a.chunk(tile_count, -2)], -2)[..., :column_count]
