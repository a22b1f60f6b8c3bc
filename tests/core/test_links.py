import numpy as np
import pytest
from scipy.stats import ortho_group

from climate_oilmm.core.significance import find_links
from tests.model.fields import red_noise

T = np.arange(600.0)


def independent(seed):
    rng = np.random.default_rng(seed)
    return np.column_stack([red_noise(rng, len(T), a) for a in (0.92, 0.7, 0.3, 0.0)])


def test_a_rotation_of_independent_series_has_no_links():
    turned = (independent(seed) @ ortho_group.rvs(4, random_state=seed) for seed in range(20))
    assert sum(bool(find_links(z, T)) for z in turned) <= 2


def test_a_lead_and_a_nonlinear_term_are_found_with_their_direction_and_size():
    z = independent(0)
    z[3:, 3] += 0.6 * z[:-3, 2]
    z[:, 0] += 0.5 * z[:, 1] ** 2
    kept = np.random.default_rng(0).random(len(T)) > 0.1
    links = {(link.child, link.parent, link.lag): link for link in find_links(z[kept], T[kept])}
    assert set(links) == {(3, 2, 3), (0, 1, 0)}
    assert links[3, 2, 3].weights[-1] == pytest.approx(0.6, abs=0.1)
    assert links[0, 1, 0].weights[-1] == pytest.approx(0.5, abs=0.1)
