"""Each bin's influence on any function of rows, from balanced half-samples (McCarthy, 1969).

Leaving out one small bin at a time fails for a median, which barely moves. Leaving out half of
the bins serves medians too, and for a mean it gives the influence exactly.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import hadamard

from refold.data.types import Floats, Ints


def half_sample_influence(
    value_of: Callable[[Ints], float], whole: float, rows: Ints, bins: Ints, shares: Floats
) -> Floats:
    """What each bin adds to the value of the `rows`, which is `whole`. The result sums to 0.

    `bins` numbers each row's bin from 0, and `shares` are the bins' weights. The value is asked
    for fewer than twice as many times as there are bins.
    """
    count = len(shares)
    # Any two columns of a Hadamard matrix agree in half of its rows.
    # Its first column is all 1, and so is left out.
    signs = hadamard(1 << count.bit_length())[:, 1 : count + 1]
    changes = np.zeros(len(signs))
    for number, half in enumerate(signs > 0):
        if not half.all() and (share := shares[half].sum()) > 0:
            changes[number] = share * (value_of(rows[half[bins]]) - whole)
    defined = np.isfinite(changes)
    # A half on which the value is undefined is taken to vary as much as the others.
    influence = 2 * changes[defined] @ signs[defined] / np.sqrt(len(signs) * defined.sum())
    return influence - shares * influence.sum() / shares.sum()
