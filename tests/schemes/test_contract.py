"""What must hold for every scheme. A new one needs a line in `SCHEMES`."""

import importlib
import pickle
import pkgutil
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import refold
import refold.schemes
from refold.data.choices import IntervalMethod
from refold.data.design import resolve_design
from refold.data.labels import encode
from refold.engine.streams import Stream
from refold.schemes.blocks import BlockScheme
from refold.schemes.bootstrap import (
    RESIDUAL_SCHEMES,
    Bootknife,
    FixedDesign,
    Independent,
    Poisson,
    Residual,
    Wild,
    bootstrap_scheme,
)
from refold.schemes.jackknife import Jackknife, JackknifeOfDraws, jackknife_scheme
from refold.schemes.permutation import (
    Arrangements,
    Permutations,
    Relabelling,
    Rotations,
    SignFlips,
    relabelling,
    rotations,
    sign_flips,
)
from refold.schemes.scheme import Draws, Identity, Scheme
from refold.schemes.simulation import Simulation
from refold.schemes.units import Units, design_units
from refold.statistics import cell_sums
from refold.statistics.build import build
from refold.statistics.named import named_statistics
from refold.statistics.observations import ContrastOptions
from refold.statistics.observe import observe
from refold.statistics.sums import sum_route

N = 60
_generator = np.random.default_rng(0)
_group = _generator.permutation(np.repeat(np.arange(20), [1, 2, 4, 5] * 5))
TABLE = pd.DataFrame(
    {
        "x": _generator.normal(size=N),
        "y": _generator.gamma(2, size=N),
        "group": _group,
        "stratum": np.digitize(_group, [6, 13]),
        "time": _generator.permutation(N),
        "shared_time": _generator.permutation(N) // 2,
        "label": _group % 3 == 0,
    }
)
LABELS, STREAM = encode("label", TABLE.label), Stream(0, "test")
DESIGNS = {
    "rows": {},
    "strata": {"strata": "stratum"},
    "groups": {"groups": "group"},
    "nested": {"groups": "group", "strata": "stratum"},
    "time": {"time": "time"},
    "panel": {"time": "time", "strata": "stratum"},
    "ties": {"time": "shared_time"},
}
UNORDERED, SERIES = ["rows", "strata", "groups", "nested"], ["time", "panel", "ties"]


def drawn(scheme_type, *settings):
    return lambda design: scheme_type(design_units(design), STREAM, *settings)


def left_out(most_bins):
    return lambda design: jackknife_scheme(design_units(design), most_bins, seed=0)


def draws_less_a_bin(design):
    return JackknifeOfDraws(design_units(design), drawn(Independent)(design), left_out(9)(design))


# Each line is a class, a way to make one from a design, and the designs that it takes.
SCHEMES = [
    (Identity, lambda design: Identity(design_units(design)), DESIGNS),
    (Independent, drawn(Independent), UNORDERED),
    (Bootknife, drawn(Bootknife), ["strata", "nested"]),
    (BlockScheme, drawn(BlockScheme, 4, "circular"), SERIES),
    (BlockScheme, drawn(BlockScheme, 4, "moving"), SERIES),
    (BlockScheme, drawn(BlockScheme, 4, "stationary"), SERIES),
    (Jackknife, left_out(N), UNORDERED),
    (Jackknife, left_out(9), UNORDERED),
    (JackknifeOfDraws, draws_less_a_bin, UNORDERED),
    (Residual, lambda design: Residual.from_draws(drawn(Independent)(design)), ["rows", "strata"]),
    (Wild, drawn(Wild), ["rows", "groups"]),
    (Poisson, drawn(Poisson, np.arange(N, dtype=np.uint64)), ["rows"]),
    (Simulation, drawn(Simulation, None, None), ["rows"]),
    (SignFlips, lambda design: sign_flips(design, 0, 99), ["rows", "groups"]),
    (SignFlips, lambda design: sign_flips(design, 0, 2**20), ["groups"]),
    (Permutations, lambda design: relabelling(design, LABELS, 0, 99), UNORDERED),
    (Permutations, lambda design: relabelling(design, LABELS, 0, 10**6), ["groups", "nested"]),
    (Rotations, lambda design: rotations(design, LABELS, 0, 20), SERIES),
    (Rotations, lambda design: rotations(design, LABELS, 0, 99), ["time"]),
]
BASES = {Draws, FixedDesign, Arrangements, Relabelling}


def design_of(name):
    return resolve_design(TABLE, {}, DESIGNS[name], "raise")[0]


CASES = {
    f"{kind.__name__}-{line}-{name}": (kind, make(design_of(name)), design_of(name))
    for line, (kind, make, names) in enumerate(SCHEMES)
    for name in names
}


def every_scheme(where=lambda scheme: True):
    cases = {key: case[1:] for key, case in CASES.items() if where(case[1])}
    return pytest.mark.parametrize(("scheme", "design"), cases.values(), ids=cases)


def changes_rows(scheme):
    """Whether its rows, and not only multipliers or errors, say what a replicate is."""
    only_multiplies = scheme.has_multipliers and scheme.population is scheme.units
    return not (scheme.redraws_residuals or only_multiplies)


def some(scheme, count=8):
    return range(min(count, getattr(scheme, "count", count)))


def kept_places(scheme, replicates):
    kept = scheme.kept(replicates)
    return np.ones((len(replicates), scheme.units.count), bool) if kept is None else kept


def unit_of_row(units):
    return np.arange(units.count) if units.of_row is None else units.of_row


def descendants(base):
    return {kind for child in base.__subclasses__() for kind in (child, *descendants(child))}


def test_every_scheme_is_listed():
    for module in pkgutil.iter_modules(refold.schemes.__path__, "refold.schemes."):
        importlib.import_module(module.name)
    found = {kind for kind in descendants(Scheme) if kind.__module__.startswith("refold.schemes.")}
    assert found - BASES == {kind for kind, _, _ in SCHEMES}
    assert all(type(scheme) is kind for kind, scheme, _ in CASES.values())


@every_scheme()
def test_picks_counts_and_rows_agree(scheme, design):
    replicates, population = some(scheme), scheme.population
    picks, kept = scheme.picks(replicates), kept_places(scheme, replicates)
    assert picks.dtype == np.uint32 and picks.shape == (len(replicates), scheme.units.count)
    sample_of_place = np.repeat(scheme.units.sample_of_cell, scheme.units.cell_sizes)
    for replicate in replicates:
        counts = np.bincount(picks[replicate, kept[replicate]], minlength=population.count)
        np.testing.assert_array_equal(scheme.counts(replicates)[replicate], counts)
        of_row = unit_of_row(population)
        times_used = np.bincount(scheme.rows(replicate), minlength=len(of_row))
        np.testing.assert_array_equal(times_used, counts[of_row])
        for sample, found in enumerate(scheme.counts_by_sample(replicates)[:, replicate]):
            in_sample = picks[replicate, (sample_of_place == sample) & kept[replicate]]
            np.testing.assert_array_equal(found, np.bincount(in_sample, minlength=len(found)))


@every_scheme(lambda scheme: scheme.has_multipliers)
def test_multipliers_agree_with_the_other_forms(scheme, design):
    replicates, n_units = some(scheme), scheme.units.count
    multipliers = scheme.multipliers(replicates)
    assert multipliers.shape == (len(replicates), n_units) and len(np.unique(multipliers)) > 1
    if scheme.redraws_residuals:
        expected = multipliers[:, unit_of_row(scheme.units)] * TABLE.x.to_numpy()
        np.testing.assert_array_equal(scheme.errors(TABLE.x.to_numpy())(replicates), expected)
    if changes_rows(scheme):
        of_data, of_mirror_image = np.hsplit(scheme.counts(replicates), 2)
        np.testing.assert_array_equal(multipliers, of_data - of_mirror_image)


@every_scheme()
def test_a_replicate_depends_only_on_its_number(scheme, design):
    copy = pickle.loads(pickle.dumps(scheme))
    forms = [lambda of, chunk: of.picks(chunk), lambda of, chunk: of.counts(chunk), kept_places]
    if scheme.has_multipliers:
        forms.append(lambda of, chunk: of.multipliers(chunk))
    if scheme.redraws_residuals:
        forms.append(lambda of, chunk: of.errors(TABLE.x.to_numpy())(chunk))
    whole = some(scheme, 21)
    for form in forms:
        parts = [form(copy, chunk) for chunk in (whole[:1], whole[1:4], whole[4:])]
        np.testing.assert_array_equal(np.vstack(parts), form(scheme, whole))


@every_scheme(lambda scheme: not scheme.relabels)
def test_units_stay_whole_and_strata_keep_their_sizes(scheme, design):
    whole = np.arange(N) if design.units is None else design.units.codes
    stratum = np.zeros(N, int) if design.strata is None else design.strata.codes
    first_rows = np.unique(whole, return_index=True)[1]
    for replicate in some(scheme):
        times_used = np.bincount(scheme.rows(replicate) % N, minlength=N)
        np.testing.assert_array_equal(times_used, times_used[first_rows][whole])
        lost = np.bincount(stratum[first_rows], 1 - times_used[first_rows])
        # A bin is cut from one stratum, or evenly from several that were merged.
        assert lost.min() >= 0 and lost.any() == scheme.leaves_out


@every_scheme(lambda scheme: scheme.relabels)
def test_labels_stay_with_whole_groups_and_within_strata(scheme, design):
    labels = TABLE.label.to_numpy()
    stratum = np.zeros(N, int) if design.strata is None else design.strata.codes
    shuffles = labels[scheme.sources(some(scheme))]
    assert (shuffles != labels).any()
    for shuffled in shuffles:
        table = TABLE.assign(was=labels, now=shuffled, stratum=stratum)
        if design.groups is not None:
            assert (table.groupby("group").now.nunique() == 1).all()
            table = table.drop_duplicates("group")
        totals = table.groupby("stratum")[["was", "now"]].sum()
        assert totals.was.equals(totals.now)


@every_scheme()
def test_declared_properties_are_true(scheme, design):
    replicates = some(scheme, 30)
    picks, counts = scheme.picks(replicates), scheme.counts(replicates)
    stays = (picks == np.arange(scheme.units.count)).all()
    changes_otherwise = (
        scheme.leaves_out or scheme.has_multipliers or scheme.redraws_residuals or scheme.simulates
    )
    assert scheme.is_identity == (stays and not changes_otherwise)
    assert scheme.with_replacement == (counts.max() > 1)
    assert scheme.leaves_out == (not kept_places(scheme, replicates).all())
    sample = np.repeat(scheme.units.sample_of_cell, scheme.units.cell_sizes)
    assert scheme.relabels == (sample[picks % len(sample)] != sample).any()
    assert scheme.is_jackknife == (stays and scheme.leaves_out)
    if scheme.is_jackknife:
        assert ((scheme.counts(range(scheme.count)) == 0).sum(axis=0) == 1).all()
    assert scheme.has_multipliers == (type(scheme).multipliers is not Scheme.multipliers)
    assert scheme.redraws_residuals == (type(scheme).errors is not Scheme.errors)
    assert stays or not scheme.redraws_residuals
    assert set(scheme.invalid_intervals) < set(get_args(IntervalMethod)) - {"auto"}
    assert f"{scheme.units.count} {scheme.units.noun}" in scheme.description


@every_scheme(lambda scheme: scheme.with_replacement and not scheme.leaves_out)
def test_draws_follow_the_law_that_they_declare(scheme, design):
    replicates, units = range(40_000), scheme.units
    counts, picks = scheme.counts(replicates), scheme.picks(replicates).astype(int)
    assert scheme.off_centre == (np.abs(counts.mean(axis=0) - 1).max() > 0.05)

    # A run of neighbours, which may wrap around, ends by chance or at the end of a block.
    size = units.cell_sizes[0]
    continues = np.mean(np.diff(picks[:, :size]) % size == 1)
    if scheme.block_length:
        assert continues == pytest.approx(1 - 1 / scheme.block_length, abs=0.07)
    else:
        assert continues <= 1.05 / size

    # A multinomial count has the variance 1 - 1 / n. The bootknife restores it to 1.
    variances, sizes = counts.var(axis=0), np.repeat(units.cell_sizes, units.cell_sizes)
    is_binomial = [
        stats.chisquare(
            np.bincount(np.minimum(counts[:, unit], 2)),
            len(replicates) * np.diff([0, *stats.binom.cdf([0, 1], n, 1 / n), 1]),
        ).pvalue
        > 1e-6
        for unit, n in enumerate(sizes)
    ]
    assert scheme.is_multinomial == (all(is_binomial) and not scheme.block_length)
    if scheme.bootknife_cells is not None:
        knifed = np.repeat(scheme.bootknife_cells, units.cell_sizes)
        assert variances[knifed].mean() == pytest.approx(1, abs=0.01)


@every_scheme(lambda scheme: scheme.relabels)
def test_only_rotations_keep_the_order_in_time(scheme, design):
    rows = np.flatnonzero(TABLE.stratum == 0) if design.strata else np.arange(N)
    rows = rows[np.argsort(design.time.codes[rows], kind="stable")] if design.time else rows
    labels = TABLE.label.to_numpy()
    shifts = {tuple(np.roll(labels[rows], step)) for step in range(len(rows))}
    shuffled = {tuple(order[rows]) for order in labels[scheme.sources(some(scheme, 20))]}
    assert scheme.rotates == (shuffled <= shifts)


FEATURES, PAIRS = _generator.normal(size=(3, 2 * N)), np.array([[0, 0, 1], [0, 2, 2]])
WAYS = {
    "gathering": cell_sums.by_gathering,
    "weighing": cell_sums.by_weighing,
    "matrix product": cell_sums.by_matrix_product,
    "sparse product": lambda scheme, features, pairs: cell_sums.by_sparse_product(
        scheme, sparse.csr_array(features), pairs
    ),
}


@every_scheme(changes_rows)
def test_every_way_to_sum_adds_up_the_picked_units(scheme, design, monkeypatch):
    monkeypatch.setattr(cell_sums, "_FEW_UNITS", 30)  # rows are then many, and groups few
    replicates, units = some(scheme), scheme.units
    features = FEATURES[:, : scheme.population.count].copy()
    columns = np.vstack([features, features[PAIRS[0]] * features[PAIRS[1]]])
    picked = columns[:, scheme.picks(replicates)] * kept_places(scheme, replicates)
    parts = units.sample_of_cell if scheme.relabels else np.arange(len(units.cell_sizes))
    part_of_place = np.repeat(parts, units.cell_sizes)
    expected = [picked[..., part_of_place == part].sum(axis=-1) for part in np.unique(parts)]
    ways = ["matrix product"] if scheme.leaves_out else ["matrix product", "gathering"]
    if scheme.with_replacement:
        ways += ["weighing", "sparse product"]
    for way in ways:
        found = WAYS[way](scheme, features, PAIRS)(replicates)
        np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=way)


@every_scheme(lambda scheme: changes_rows(scheme) and not scheme.leaves_out)
def test_short_cells_and_long_ones_are_gathered_alike(scheme, design, monkeypatch):
    features, found = FEATURES[:, : scheme.population.count].copy(), []
    replicates = range(3, 400) if scheme.pick_rule else some(scheme)
    for most, unused in [(1000, "gather"), (0, "gather_across")]:
        with monkeypatch.context() as patch:
            patch.setattr(cell_sums, "_MOST_ACROSS", most)
            patch.setattr(cell_sums, unused, None)
            found.append(cell_sums.by_gathering(scheme, features, PAIRS)(replicates))
    np.testing.assert_allclose(*found, atol=1e-12)


def test_large_features_are_added_up_in_parts(monkeypatch):
    r = np.random.default_rng(0)
    cells = np.array([0, 7, 1500, 2048, 5000])
    units = Units("rows", None, cells, np.zeros(4, int))
    features = r.normal(size=(3, 5000)) * (r.random((3, 5000)) < 0.3)
    terms = np.vstack([features, features[PAIRS[0]] * features[PAIRS[1]]])
    monkeypatch.setattr(cell_sums, "_SPARSE_ENTRIES", 1000)
    monkeypatch.setattr("refold.engine.run.CHUNK_BYTES", 2**14)
    for scheme in (Identity(units), Independent(units, Stream(0, "test"))):
        expected = np.add.reduceat(scheme.counts(range(2))[:, None] * terms, cells[:-1], axis=2)
        for way in ("weighing", "sparse product"):
            found = WAYS[way](scheme, features, PAIRS)(range(2))
            np.testing.assert_allclose(found, expected.T, atol=1e-11, err_msg=way)


def test_covariances_within_bootknife_draws_are_unbiased():
    strata = np.repeat(np.arange(5), [2, 3, 4, 9, 42])
    units = design_units(resolve_design(TABLE, {}, {"strata": strata}, "raise")[0])
    x, knifed = TABLE.x.to_numpy(), Bootknife(units, STREAM)
    for stratum in range(4):
        features = np.where(strata == stratum, x, 0.0)[np.newaxis]
        route = sum_route(knifed, features, np.zeros((2, 1), int), errors=True)
        values = x[strata == stratum]
        found = route.totals(range(40_000)).covariances.mean()
        assert found == pytest.approx(len(values) * values.var(ddof=1), rel=0.02)


EXPRESSIONS = {
    "mean(x) / mean(y)": lambda rows: rows.x.mean() / rows.y.mean(),
    "corr(x, y)": lambda rows: rows.x.corr(rows.y),
    "median(y) - mean(x)": lambda rows: rows.y.median() - rows.x.mean(),
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
@every_scheme(changes_rows)
def test_a_compiled_statistic_equals_a_plain_function_of_the_rows(scheme, design, expression):
    table, function = TABLE[["x", "y", "label"]], EXPRESSIONS[expression]
    if scheme.has_multipliers:
        table = pd.concat([table, table.assign(x=-table.x, y=1 - table.y)], ignore_index=True)
    roles = {"by": "label"} if scheme.relabels else {}
    (observations,) = observe(table, named_statistics(expression), roles, nan_policy="raise")
    original = getattr(scheme, "observed", Identity(scheme.units))
    statistic = build(observations, original, observations.contrasts(ContrastOptions()))
    bound, replicates = statistic.bind(scheme), some(scheme)
    found = bound.evaluate(replicates)
    assert bound.path.startswith("compiled")
    if scheme.relabels:
        shuffles = table.label.to_numpy()[scheme.sources(replicates)]
        expected = [function(table[labels]) - function(table[~labels]) for labels in shuffles]
    else:
        expected = [function(table.iloc[scheme.rows(replicate)]) for replicate in replicates]
    np.testing.assert_allclose(found.values[0] + found.offsets[0], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("resample", "name"),
    [("wild", "rows"), ("wild", "groups"), ("residual", "strata"), ("residual", "time")],
)
def test_compiled_coefficients_equal_least_squares_on_the_new_errors(resample, name):
    design, block = design_of(name), 4 if name == "time" else None
    roles = {role: TABLE[column] for role, column in DESIGNS[name].items()}
    result = refold.bootstrap_model(
        refold.Linear(), TABLE[["x"]], TABLE.y, resample=resample, block=block, rng=3, **roles
    )
    assert result.path.startswith("compiled")
    draws = bootstrap_scheme(design, design_units(design), 3, block, series=None)
    X, y = np.column_stack([np.ones(N), TABLE.x]), TABLE.y.to_numpy()
    fitted = X @ np.linalg.lstsq(X, y)[0]
    errors = RESIDUAL_SCHEMES[resample].from_draws(draws).errors(y - fitted)(range(20))
    np.testing.assert_allclose(result.replicates[:20], np.linalg.lstsq(X, (fitted + errors).T)[0].T)


def test_residuals_are_centred_and_drawn_from_their_rows_stratum():
    design, residuals = design_of("strata"), TABLE.y.to_numpy()
    errors = Residual.from_draws(drawn(Independent)(design)).errors(residuals)(range(20))
    for stratum in range(3):
        rows = (TABLE.stratum == stratum).to_numpy()
        assert set(errors[:, rows].ravel()) == set(residuals[rows] - residuals.mean())
