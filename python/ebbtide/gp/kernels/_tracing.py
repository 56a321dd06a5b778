"""Users' kernels, of which only the blocks that are needed are computed, where that is right."""

import operator
from typing import Any

import ebbtide
from ebbtide import linop
from ebbtide._core import Array, Closure, is_tracing
from ebbtide._engine.tracing import trace_flat
from ebbtide._ext.linop import pairwise_block
from ebbtide._tensors.calls import defer
from ebbtide._tensors.deferred import replay
from ebbtide._tensors.matrix import as_matrix
from ebbtide._tensors.modes import wide_types
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.gp.module import contents, frozen

# A user's kernel with up to this many entries is simply given all its points.
_FEW_ENTRIES = 512 * 512


def _in_blocks(matrix: Closure, *args: Array) -> Any:
    """The operator for a traced matrix of the points `args[0]`; dense unless it is pairwise."""
    points = args[0]

    def block(x1: Array, x2: Array) -> Any:
        return pairwise_block(matrix, args, x1, x2)[0]

    def of_pair(a: Array, b: Array) -> Array:
        return block(a[..., None, :], b[..., None, :])[..., 0, 0]

    def covariance(x1: Array, x2: Array, diag: bool) -> Array:
        return ebbtide.vmap(of_pair, -2, -1)(x1, x2) if diag else block(x1, x2)

    if block(points, points) is not None:
        return linop.KernelLinearOperator(points, points, covariance)
    return linop.DenseLinearOperator(matrix(args)[0])


def _traced(kernel: Any, x: Tensor, params: dict[str, Any]) -> Any:
    """The matrix that `forward` gives for all the points, if it traces and gives a tensor.

    It is traced on a copy, so it must change nothing, as one that makes its weights late does.
    """
    tensors, rebuild = frozen((kernel, params))

    def forward(points: Array, *arrays: Array) -> Any:
        (copy, options), both = rebuild(*arrays), as_tensor(points)
        before = list(contents((copy, both)))
        found = copy.forward(both, both, **options)
        after = list(contents((copy, both)))
        is_pure = len(before) == len(after) and all(map(operator.is_, before, after))
        return found.array if is_pure and isinstance(found, Tensor) else None

    try:
        with replay, wide_types():
            matrix, _ = trace_flat(forward, None, [t._own.type for t in (x, *tensors)], root=True)
    except Exception:  # It may need values. A real fault is raised again by the plain call.
        return None
    shapes = [found.shape[-2:] for found in matrix.output_types]
    is_square = shapes == [(x.shape[-2],) * 2]
    return defer(_in_blocks, matrix, x, *tensors) if is_square else None


def of_users_kernel(kernel: Any, x1: Tensor, x2: Tensor, diag: bool, params: dict[str, Any]) -> Any:
    """It may look at all its points, branch on them, or have several outputs for each."""
    params = params | {"diag": True} if diag else params
    is_large = x1 is x2 and x1.shape[-2] ** 2 > _FEW_ENTRIES and not is_tracing()
    found = _traced(kernel, x1, params) if is_large else None
    found = kernel.forward(x1, x2, **params) if found is None else found
    if not diag:
        return as_matrix(found)
    ignores_diag = found.ndim >= max(x1.ndim, x2.ndim, len(kernel.batch_shape) + 2)
    return found.diagonal(0, -2, -1) if ignores_diag else found
