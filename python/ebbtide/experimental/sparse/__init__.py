"""Sparse arrays, with the interface of `jax.experimental.sparse`."""

from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide.experimental.sparse import linalg
from ebbtide.experimental.sparse._arrays import (
    BCOO,
    BCSR,
    JAXSparse,
    bcoo_concatenate,
    bcoo_dot_general,
    bcoo_extract,
    bcoo_multiply_dense,
    bcoo_multiply_sparse,
    bcoo_reduce_sum,
    bcoo_reshape,
    bcoo_transpose,
    empty,
    eye,
    sparsify,
    todense,
)

__all__ = [
    "BCOO",
    "BCSR",
    "JAXSparse",
    "bcoo_concatenate",
    "bcoo_dot_general",
    "bcoo_extract",
    "bcoo_fromdense",
    "bcoo_multiply_dense",
    "bcoo_multiply_sparse",
    "bcoo_reduce_sum",
    "bcoo_reshape",
    "bcoo_sort_indices",
    "bcoo_sum_duplicates",
    "bcoo_todense",
    "bcoo_transpose",
    "bcsr_dot_general",
    "bcsr_fromdense",
    "bcsr_todense",
    "empty",
    "eye",
    "linalg",
    "sparsify",
    "todense",
]

bcoo_fromdense, bcsr_fromdense = BCOO.fromdense, BCSR.fromdense
bcoo_todense = bcsr_todense = todense
bcoo_sort_indices, bcoo_sum_duplicates = BCOO.sort_indices, BCOO.sum_duplicates
bcsr_dot_general = bcoo_dot_general

_publish(__name__)
