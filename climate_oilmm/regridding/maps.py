"""What a regridding is: sparse maps, a height correction and the error that they add."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Regridding:
    """Linear maps from p source places to q targets, for one variable.

    Attributes
    ----------
    valid : (q,) bool
        The targets that get a value. The others have empty rows, and no offset or variance.
    climate_map, anomaly_map : (q, p) sparse
        Rows sum to one and never touch an invalid source place. They may be the same object.
    offset : (s, q) or None
        Added to the mapped climatology at each of its s phases of the year.
    climate_variance, anomaly_variance : (q,)
        The interpolation errors. That of the climatology is steady in time.
    """

    valid: np.ndarray
    climate_map: sparse.csr_array
    anomaly_map: sparse.csr_array
    offset: np.ndarray | None
    climate_variance: np.ndarray
    anomaly_variance: np.ndarray
