"""The route for very many units, against real draws, exact moments and enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import refold
from refold.engine.streams import Stream
from refold.schemes.bootstrap import bootknife_scaling
from refold.statistics.many_units import split, strata
from refold.statistics.many_units.cells import split_features
from refold.statistics.many_units.exact import ExactDraws

N, REAL = 24_000, 1000
SQUARE = np.zeros((2, 1), int)


def is_taken(result):
    return split.PATH in result.path


@pytest.fixture(scope="module")
def users():
    r = np.random.default_rng(5)
    user = r.integers(N, size=2 * N)
    table = pd.DataFrame({"user": user, "arm": user % 2, "period": r.integers(2, size=2 * N)})
    table["normal"], table["lognormal"] = r.normal(size=2 * N), r.lognormal(0, 2, 2 * N)
    table["pareto"], table["rare"] = r.pareto(1.1, 2 * N), 1 * (r.random(2 * N) < 0.001)
    table["zeros"] = (r.random(2 * N) < 0.03) * r.lognormal(3, 1, 2 * N)
    table["views"], table["weight"] = 1 + r.poisson(3, 2 * N), r.lognormal(0, 0.5, 2 * N)
    table["clicks"] = r.binomial(table.views, 0.1)
    table["after"] = table.normal + r.exponential(size=2 * N)
    table["outlier"] = np.append(1e12, table.rare[1:] * table.weight[1:])
    table["region"] = r.choice(30, 2 * N, p=r.dirichlet(np.ones(30) * 3))
    table["cell"] = r.permutation(np.repeat(np.arange(2 * N), r.integers(2, 9, 2 * N))[: 2 * N])
    table["by_cell"] = table.cell % 7 + table.after
    return table


def both(monkeypatch, verb, *arguments, **options):
    """The result by this route, and by real draws."""
    found = verb(*arguments, rng=1, n_jobs=1, n_resamples=4000, **options)
    assert is_taken(found)
    with monkeypatch.context() as patch:
        patch.setattr(split, "FEWEST_UNITS", np.inf)
        real = verb(*arguments, rng=2, n_jobs=1, n_resamples=REAL, **options)
    assert not is_taken(real)
    return found, real


def assert_alike(one, other):
    """Each row has one law, by Kolmogorov's test, and so has each pair, by their correlation."""
    for mine, theirs in zip(one, other, strict=True):
        scale = np.subtract(*np.percentile(theirs, [75, 25])) * 1e-6  # so that ties stay ties
        rounded = (np.rint((values - theirs[0]) / scale) for values in (mine, theirs))
        assert stats.ks_2samp(*rounded, method="asymp").pvalue > 1e-4
    ranks = (np.corrcoef(stats.rankdata(values, axis=1)) for values in (one, other))
    assert np.abs(np.subtract(*ranks)).max() < 4.5 * (1 / one.shape[1] + 1 / other.shape[1]) ** 0.5


def drawn(result):
    """The replicates, their standard errors and their t statistics."""
    rows = []
    for part in (part for run in result._runs for part in run):
        for output in range(len(part.names)):
            inputs = part.inputs(output)
            changes, errors = inputs.replicates - inputs.estimate, inputs.errors()[1]
            rows += [changes, errors, changes / errors]
    return np.array(rows)


TAILS = ["mean(lognormal)", "mean(pareto)", "mean(zeros)", "sum(rare)"]
RATIO = "sum(clicks) / sum(views)"
STUDENTIZED = {"method": "studentized"}  # or else blocks would leave the errors until later
CASES = {
    "tails": (N, TAILS, {}),
    "an outlier hides rare events": (N, ["mean(outlier)", "mean(normal)"], {}),
    "spreads": (N, ["std(after)", "corr(normal, after)"], {}),
    "by, with max-T": (N, ["mean(zeros)", RATIO], {"by": "arm", "adjust": "maxT"}),
    "groups": (2 * N, ["mean(pareto)", RATIO], {"groups": "user", "by": "arm"}),
    "groups in both samples": (2 * N, ["mean(zeros)"], {"groups": "user", "by": "period"}),
    "weights, a condition": (N, ["mean(lognormal, where=views > 4)"], {"weights": "weight"}),
    "covariates": (N, ["mean(after)"], {"by": "arm", "covariates": "normal"}),
    "segments": (2 * N, ["mean(lognormal)"], {"segments": "period"}),
    "segments that share groups": (
        2 * N,
        ["mean(zeros)"],
        {"segments": "period", "groups": "user"},
    ),
    "totals of segments": (2 * N, ["sum(pareto)"], {"segments": "period", "strata": "region"}),
    "strata": (N, [*TAILS, RATIO], {"strata": "region"}),
    "strata, by": (2 * N, ["mean(zeros)"], {"strata": "region", "by": "arm"}),
    "bootknife": (2 * N, ["mean(by_cell)", "mean(zeros)", RATIO], {"strata": "cell"}),
    "blocks": (N + 1, ["mean(lognormal)", RATIO], {"block": 2, **STUDENTIZED}),
    "moving blocks": (
        2 * N - 1,
        ["mean(zeros)"],
        {"block": refold.Blocks(3, "moving"), **STUDENTIZED},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_replicates_and_their_errors_are_like_real_draws(case, users, monkeypatch):
    n_rows, statistics, options = CASES[case]
    found, real = both(monkeypatch, refold.bootstrap, users[:n_rows], statistics, **options)
    assert_alike(drawn(found), drawn(real))


def test_all_the_units_are_kept_where_every_pilot_is_misled(users, monkeypatch):
    split_of = split.split_of
    monkeypatch.setattr(
        split, "split_of", lambda screen, *given: None if screen.small else split_of(screen, *given)
    )
    assert_alike(*map(drawn, both(monkeypatch, refold.bootstrap, users[:N], [*TAILS, RATIO])))


def test_many_segments_have_one_sparse_remainder(monkeypatch):
    r, count = np.random.default_rng(0), 100_000
    x, segments = r.lognormal(size=count), r.integers(6, size=count)
    found, real = both(monkeypatch, refold.bootstrap, x, "sum", segments=segments)
    assert_alike(drawn(found), drawn(real))
    sums = np.bincount(segments, x)
    covariance = np.diag(np.bincount(segments, x**2)) - np.outer(sums, sums) / count
    assert np.allclose(np.cov(found.replicates.T), covariance, atol=0.08 * covariance.max())


def test_a_wide_table_needs_enough_rows_for_each_column(monkeypatch):
    table = np.random.default_rng(0).uniform(size=(60_000, 45))
    monkeypatch.setattr(split, "most_large", lambda screen, *_: 4000)  # as for a much wider one
    found = refold.bootstrap(table, rng=0, n_resamples=2000)
    assert is_taken(found)
    scores = (found.replicates - found.estimate) / (table.std(axis=0) / len(table) ** 0.5)
    assert stats.kstest(np.square(scores).sum(axis=1), stats.chi2(45).cdf).pvalue > 1e-3
    assert not is_taken(refold.bootstrap(table[:20_000], rng=0, n_resamples=400))


@pytest.fixture(scope="module")
def series():
    r, count = np.random.default_rng(3), 200_000
    level = signal.lfilter([1], [1, -0.6], r.normal(size=count))
    found = {"level": level, "counts": r.poisson(3, count), "rare": 1 * (r.random(count) < 5e-5)}
    found["spikes"] = np.where(np.arange(count) % 90_000 == 7, 3000, r.exponential(size=count))
    found["burst"] = np.append([3000, 2000, 1000], level[3:])
    return found


@pytest.mark.parametrize("statistic", ["mean(level)", "mean(spikes)", "sum(counts)", "sum(rare)"])
def test_stationary_blocks(statistic, series, monkeypatch):
    options = {"block": refold.Blocks(3, "stationary"), **STUDENTIZED}
    found, real = both(monkeypatch, refold.bootstrap, series, statistic, **options)
    with np.errstate(divide="ignore"):  # a draw may have no event
        ours, theirs = drawn(found), drawn(real)
    assert_alike(ours[::2], theirs[::2])
    # The standard errors vary so little that the pool's tiny error in their scale would show.
    if statistic != "sum(rare)":
        quantiles = (np.quantile(each[1], [0.05, 0.9]) for each in (ours, theirs))
        assert np.allclose(*quantiles, rtol=0.1 if "spikes" in statistic else 0.005)
    assert statistic.startswith("mean") or not (found.replicates % 1).any()


def test_stationary_blocks_have_the_variance_of_politis_and_romano(series):
    options = {"block": refold.Blocks(3, "stationary"), "rng": 0, "method": "percentile"}
    found, x = refold.bootstrap(series, "sum(level)", **options), series["level"]
    lags = np.arange(-60, 61)
    products = [(x - x.mean()) @ np.roll(x - x.mean(), lag) for lag in lags]
    assert is_taken(found) and abs(found.bias) < 0.04 * found.standard_error
    assert found.standard_error**2 == pytest.approx((2 / 3) ** abs(lags) @ products, rel=0.05)
    # No pool has all the ways to cut a burst of outliers.
    assert not is_taken(refold.bootstrap(series, "mean(burst)", n_resamples=40, **options))


def test_pairs_and_crossed_groups(users, monkeypatch):
    pairs = users.after.to_numpy()[:N], users.normal.to_numpy()[:N]
    assert_alike(*map(drawn, both(monkeypatch, refold.bootstrap, pairs, paired=True)))
    crossed = both(monkeypatch, refold.bootstrap, users, "mean(after)", groups=["user", "region"])
    assert_alike(*map(drawn, crossed))


def test_evaluate(users, monkeypatch):
    y, guess = users.after[:N], users.normal[:N] + 1
    models = {"one": guess, "nearly the same": guess + 1e-4 * users.lognormal[:N] ** 0.2}
    found, real = both(monkeypatch, refold.evaluate, None, y, models, metric="mse")
    assert np.allclose(found.standard_error, real.standard_error, rtol=0.1)
    widths = (np.subtract(*result.difference_interval) for result in (found, real))
    assert np.allclose(*widths, rtol=0.12, atol=0)


@pytest.mark.parametrize(
    ("statistic", "options"),
    [
        ("mean(pareto)", {"by": "arm"}),
        (RATIO, {"by": "arm", "groups": "user"}),
        ("mean(zeros)", {"by": "three"}),
        ("mean(zeros * normal)", {}),
    ],
)
def test_permutations(statistic, options, users, monkeypatch):
    table = users.assign(three=users.user % 3)
    found, real = both(monkeypatch, refold.permutation_test, table, statistic, **options)
    assert_alike(found.null_distribution[np.newaxis], real.null_distribution[np.newaxis])
    assert abs(found.pvalue - real.pvalue) < 0.06


@pytest.mark.parametrize("options", [{}, {"strata": "region"}, {"strata": "cell"}])
def test_whole_numbers_and_relations_are_kept(options, users):
    table = users.assign(misses=users.views - users.clicks, cents=500 * users.clicks)
    table["both"] = table.lognormal + 0.3 * table.views
    names = ["cents", "views", "clicks", "misses", "rare", "lognormal", "both"]
    found = refold.bootstrap(
        table, [f"sum({name})" for name in names], rng=0, n_resamples=200, **options
    )
    cents, views, clicks, misses, rare, lognormal, total = found.replicates.T
    assert is_taken(found)
    assert not (found.replicates[:, :5] % 1).any() and rare.min() >= 0
    assert (cents == 500 * clicks).all() and (views == clicks + misses).all()
    assert np.allclose(total, lognormal + 0.3 * views, rtol=1e-12, atol=0)


def test_rare_events_are_binomial_and_the_moments_exact(users):
    found = refold.bootstrap(users, ["sum(rare)", "sum(zeros)", "sum(clicks)"], rng=0)
    law, (rare, *_) = stats.binom(2 * N, users.rare.mean()), found.replicates.T
    counts = np.arange(rare.max() + 1)
    assert is_taken(found)
    assert np.abs((rare <= counts[:, np.newaxis]).mean(axis=1) - law.cdf(counts)).max() < 0.017
    errors = users[["rare", "zeros", "clicks"]].std(ddof=0).to_numpy() * (2 * N) ** 0.5
    assert np.allclose(found.standard_error, errors, rtol=0.03)
    assert (np.abs(found.bias) < 0.04 * errors).all()


def test_the_draws_that_fall_on_exact_units_are_binomial():
    n_exact, n_units = np.array([3, 0, 900, 40]), np.array([10**6, 50, 3000, 40])
    draws = ExactDraws(Stream(0, "test"), n_exact, n_units, n_units)
    totals = draws.totals(range(20_000))
    for found, exact, size in zip(totals.T, n_exact, n_units, strict=True):
        counts = np.arange(found.max() + 1)
        shares = np.bincount(found).cumsum() / len(found)
        assert np.abs(shares - stats.binom.cdf(counts, size, exact / size)).max() < 0.012
    assert (draws.counts(range(50), totals[:50]).sum(axis=1) == totals[:50].sum(axis=1)).all()


def test_a_small_difference_of_large_columns_is_kept(users):
    table = users.assign(near=users.normal + 1e-9 * users.after**2)
    found = refold.bootstrap(table, ["mean(normal)", "mean(near)"], rng=0)
    expected = (table.near - table.normal).std() / (2 * N) ** 0.5
    assert is_taken(found) and np.diff(found.replicates).std() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("n_rows", [2000, 2 * N])
@pytest.mark.parametrize("by", [None, "period"])
def test_strata_that_lie_far_apart_keep_the_spread_inside_them(n_rows, by, users):
    table = users[:n_rows].assign(part=users.user % 10)
    table["x"] = 1e9 * table.part + table.normal
    found = refold.bootstrap(table, "mean(x)", strata="part", by=by, rng=0, n_resamples=2000)
    samples = [rows for _, rows in table.groupby(by)] if by else [table]
    error = sum(rows.normal.var() / len(rows) for rows in samples) ** 0.5
    expected = samples[-1].x.mean() - (samples[0].x.mean() if by else 0)
    assert is_taken(found) == (n_rows > N)
    limits = (np.array(found.confidence_interval) - expected) / error
    assert np.allclose(limits, [-1.96, 1.96], atol=0.2)


@pytest.mark.parametrize("column", ["lognormal", "pareto", "zeros", "outlier"])
@pytest.mark.parametrize("n_resamples", [9999, 100_000])
def test_the_ignored_skewness_is_within_the_bound(column, n_resamples, users):
    """In every direction of two values, against the spread without the outliers."""
    x, normal = users[column].to_numpy(), users.normal.to_numpy()
    found = split_features(np.array([x, normal]), SQUARE, n_resamples, 1.0)
    terms, is_left = np.array([x, normal]), ~np.isin(np.arange(2 * N), found.ids)
    assert np.allclose(found.mean, np.vstack([terms, x**2])[:, is_left].mean(axis=1), rtol=1e-9)
    terms -= terms[:, is_left].mean(axis=1, keepdims=True)
    ordinary = terms[:, np.argsort(x)[:-5]]
    whitening = np.linalg.inv(np.linalg.cholesky(ordinary @ ordinary.T))
    angles = np.linspace(0, np.pi, 30)
    along = np.column_stack([np.cos(angles), np.sin(angles)]) @ whitening @ terms[:, is_left]
    assert np.abs(along * along * along).sum(axis=1).max() < 5.07 / n_resamples**0.5


def test_it_is_not_taken_where_it_cannot_be_promised(users):
    def taken(table, statistic, **options):
        return is_taken(refold.bootstrap(table, statistic, n_resamples=200, rng=0, **options))

    assert taken(users, "mean(normal)")
    assert not taken(users[: split.FEWEST_UNITS - 1], "mean(normal)")
    assert not taken(users, "mean(normal)", groups="region")
    assert not taken(users, "mean(normal)", block=100)
    assert not taken(users, "mean(normal)", block=refold.Blocks(6, "stationary"))
    assert not taken(users, ["mean(normal)", "median(normal)"])  # they must see the same rows
    assert not taken(users, ["mean(normal)", "median(normal)"], groups="user", segments="period")
    assert not taken(users, "mean(rare)")  # counts of two categories are exact
    # Every row is a rare event of some kind.
    kinds = users[:N].assign(kind=users.user % 25)
    assert not taken(kinds, [f"mean(normal * (kind == {kind}))" for kind in range(25)])
    # So many resamples would show the skew of so few units.
    assert split_features(users.after.to_numpy()[np.newaxis], SQUARE, 10**8, 1.0) is None


def test_max_t_of_separate_tests_keeps_their_arrangements_together(users):
    statistics = ["mean(normal)", "sum(normal) / sum(views > 0)"]
    options = {"by": "arm", "adjust": "maxT", "n_resamples": 200, "rng": 0}
    found = refold.permutation_test(users[:N], statistics, **options)
    assert np.allclose(found.pvalue_adjusted, found.pvalue, atol=0.011)


@pytest.mark.parametrize("options", [{"by": "arm"}, {"strata": "region"}])
def test_workers_chunks_and_the_method_change_nothing(options, users, monkeypatch):
    def replicates(**more):
        found = refold.bootstrap(users, ["mean(pareto)", RATIO], rng=3, **options, **more)
        assert is_taken(found)
        return found.replicates

    usual = replicates(n_resamples=2000)
    assert (replicates(n_resamples=2000, method="percentile") == usual).all()
    monkeypatch.setattr("refold.engine.run.CHUNK_BYTES", 2**18)
    fewer = replicates(n_resamples=1000, n_jobs=1)
    assert (fewer == replicates(n_resamples=1000, n_jobs=2)).all()
    assert np.allclose(fewer, usual[:1000], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("is_knifed", [False, True])
@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_the_covariances_of_a_cell_are_those_of_all_its_draws(n, is_knifed, monkeypatch):
    monkeypatch.setattr(strata, "blocks_of", lambda *_: [slice(0, 3), slice(3, 5)])
    features, pairs = np.random.default_rng(n).exponential(size=(2, n)), np.array([[0, 0], [0, 1]])
    pools = [np.delete(np.arange(n), lost) for lost in range(n)] if is_knifed else [range(n)]
    draws = features[:, [picks for pool in pools for picks in product(pool, repeat=n)]]
    centred = draws - draws.mean(axis=2, keepdims=True)
    sizes, knifed = np.array([n]), np.array([is_knifed])
    scaling = bootknife_scaling(sizes, knifed) * n / (n - 1)
    shown = scaling * (centred[pairs[0]] * centred[pairs[1]]).sum(axis=2)
    cell = strata._Centred(features, pairs, sizes, knifed, np.zeros(n, bool))
    terms = cell.terms(slice(None))
    covariance = terms @ terms.T + np.pad(cell.moments[1], (2, 0))
    assert np.allclose(covariance, np.cov(np.vstack([draws.sum(axis=2), shown]), ddof=0))


@pytest.mark.parametrize("options", [{"by": "arm"}, {"groups": "user"}])
def test_partitioned_data(options, users, monkeypatch):
    frames = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("refold.partitioned.unit_sums._ROWS_IN_A_TASK", 10_000)
    table, statistics = users[["user", "arm", "pareto", "zeros"]], ["mean(pareto)", "mean(zeros)"]
    found, real = both(
        monkeypatch, refold.bootstrap, frames.from_pandas(table, 4), statistics, **options
    )
    assert_alike(drawn(found), drawn(real))
    assert np.allclose(found.estimate, real.estimate, rtol=1e-10)
    reordered = frames.from_pandas(table[::-1].reset_index(drop=True), 1)
    again = refold.bootstrap(reordered, statistics, rng=1, n_resamples=4000, **options)
    assert np.allclose(again.replicates, found.replicates, rtol=1e-7, atol=1e-9)


def test_partitioned_copies_of_rows_and_a_small_sample(monkeypatch):
    frames, r = pytest.importorskip("dask.dataframe"), np.random.default_rng(0)
    x = np.concatenate([np.repeat(r.lognormal(size=N), r.integers(1, 4, N)), np.zeros(2 * N)])
    table = frames.from_pandas(pd.DataFrame({"x": x, "few": np.arange(len(x)) % 500 == 0}), 3)
    found, real = both(monkeypatch, refold.bootstrap, table, "mean(x)", by="few", contrast=None)
    assert_alike(drawn(found), drawn(real))
    monkeypatch.setattr(split, "_SKEWNESS", 0.5)  # which no split meets, so all are weighed
    monkeypatch.setattr("refold.partitioned.unit_sums.pays", lambda *_: True)
    options = {"by": "few", "contrast": None, "rng": 2, "n_resamples": REAL}
    declined = refold.bootstrap(table, "mean(x)", **options)
    assert not is_taken(declined) and np.allclose(declined.replicates, real.replicates)
