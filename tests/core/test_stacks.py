"""Matrices by step."""

import numpy as np

from climate_oilmm.core.arrays import packed_outer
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
