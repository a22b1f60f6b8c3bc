"""Matrices by step."""

import numpy as np
from scipy.linalg import block_diag

from climate_oilmm.core.arrays import packed_outer
from climate_oilmm.core.gpar.smoothing import Banded
from climate_oilmm.core.stacks import Stack, invert


def test_the_sweep_agrees_with_lapack_at_any_scale():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(5, 9, 20)) * 10.0 ** rng.integers(-6, 6, (5, 9, 1))
    matrices = roots @ roots.mT
    inverses, logs = invert(matrices.copy())
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), rtol=1e-7)
    np.testing.assert_allclose(logs, np.linalg.slogdet(matrices)[1])


def test_runs_of_equal_gaps_give_every_step_its_own_matrix():
    rng = np.random.default_rng(0)
    seen, patterns = np.repeat(rng.random((6, 4)) > 0.3, 3, axis=0), rng.normal(size=(4, 3))
    stack = Stack(1.0 * seen, packed_outer(patterns))
    firsts, run = stack.runs(slice(2, 17))
    assert len(firsts) <= 6
    expected = np.einsum("tj,ja,jb->tab", seen[2:17], patterns, patterns)
    np.testing.assert_allclose(stack[firsts][run], expected)


def test_the_banded_solver_agrees_with_a_dense_one():
    now, before, root, right = np.random.default_rng(0).normal(size=(4, 6, 3, 3))
    rows = block_diag(*now) + np.pad(block_diag(*before[1:]), ((3, 0), (0, 3)))
    dense = block_diag(*(root @ root.mT)) + rows.T @ rows
    banded = Banded(root @ root.mT, now, before)
    np.testing.assert_allclose(dense @ banded.solve(right).reshape(18, 3), right.reshape(18, 3))
    np.testing.assert_allclose(2 * banded.half_log_determinant, np.linalg.slogdet(dense)[1])
