"""Best-subset selection under sampling weights."""

from itertools import combinations

import numpy as np
import pytest

from refold import BestSubset, best_subset


def survey(seed, n=300, p=8):
    """Only the first column matters, and a tenth of the rows hold most of the weight."""
    draw = np.random.default_rng(seed)
    X = draw.normal(size=(n, p))
    return X, X[:, 0] + draw.normal(size=n), np.where(draw.random(n) < 0.1, 20.0, 1.0)


def test_the_default_does_not_take_noise_for_signal():
    chosen = [best_subset(X, y, weights=w).selected for X, y, w in map(survey, range(40))]
    assert all("x0" in names for names in chosen)
    assert np.mean([len(names) - 1 for names in chosen]) < 0.6  # plain BIC takes about 2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scale", [1e-3, 1.0])
def test_the_choice_is_that_of_trying_every_subset(seed, scale):
    X, y, w = survey(seed, n=80, p=5)
    m, roots, scores = w.sum() ** 2 / (w @ w), np.sqrt(w), {}
    for columns in (own for size in range(6) for own in combinations(range(5), size)):
        design = np.c_[np.ones(80), X[:, columns]] * roots[:, None]
        rss = np.linalg.lstsq(design, y * roots)[1][0]
        scores[columns] = m * np.log(2 * np.pi * rss / w.sum()) + m + (len(columns) + 2) * np.log(m)
    expected = tuple(f"x{column}" for column in min(scores, key=scores.get))

    result = best_subset(X, y, weights=scale * w)
    assert result.selected == BestSubset().fit(X, y, weights=scale * w).selected_ == expected
    assert result.dbic.min() == pytest.approx(min(scores.values()))
    assert "design-based BIC" in str(result)


def test_equal_weights_keep_plain_bic():
    X, y, _ = survey(0)
    result = best_subset(X, y, weights=np.where(np.arange(300) < 50, 0, 3.0))
    assert (result.criterion, result.dbic) == ("bic", None)
    assert best_subset(X, y, criterion="dbic").dbic == pytest.approx(best_subset(X, y).bic)
