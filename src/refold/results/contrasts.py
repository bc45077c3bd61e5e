"""A comparison of samples in print: their own values, the contrasts, and what they show."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.labels import spelled_level
from refold.results.display import MOST_ROWS, Report, number, percent
from refold.results.result import as_list
from refold.statistics.contrasts import Contrasts, Row

if TYPE_CHECKING:
    from refold.results.estimates import Estimates

_MOST_FINDINGS = 3  # that the closing sentence spells out
_MOST_SAMPLES = 24  # rows of a table of their own; more would push the contrasts off the screen


def signed_percent(value: float, error: float) -> str:
    """A relative change, such as "+4.2%", with the decimals that its standard error allows."""
    if not math.isfinite(value):
        return number(value)
    decimals = -math.floor(math.log10(100 * error)) + 1 if 0 < error < math.inf else 1
    return f"{100 * value:+z,.{min(max(decimals, 1), 12)}f}%"


def shown_pvalue(pvalue: float) -> str:
    if math.isnan(pvalue):
        return number(pvalue)
    return "<0.0001" if pvalue < 1e-4 else f"{pvalue:.3g}"


def size_columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    """The numbers of rows and, if there are any, of groups."""
    sizes: dict[str, list[Any]] = {"n": [row.n for row in rows]}
    sizes["groups"] = [row.n_groups for row in rows]
    return {key: list(map("{:,}".format, of)) for key, of in sizes.items() if None not in of}


def contrast_report(result: "Estimates", title: str, table: dict[str, Any]) -> Report:
    """The usual table with each baseline's value, below a table of the samples if that fits."""
    rows, errors = result._rows[:MOST_ROWS], as_list(result.standard_error)
    is_difference = result._contrasts.contrast == "difference"

    def shown(values: Sequence[float]) -> list[str]:
        # A difference's error is on the samples' scale, and says how many digits tell them apart.
        precisions = errors if is_difference else map(abs, values)
        return list(map(number, values, precisions))

    (heading, names), *figures = table.items()
    beside = {"baseline": shown([row.values[1] for row in rows])}
    samples = {
        (row.statistic, row.segment, level)
        for row in result._rows
        for level in (row.sample, row.baseline)
    }
    of_samples = None
    if len(samples) <= _MOST_SAMPLES:
        of_samples = result.samples._table()
        of_samples.pop("bias", None)
    else:
        beside["baseline n"] = [f"{row.sizes[1]:,}" for row in rows]
        beside["sample"] = shown([row.values[0] for row in rows])
        beside["sample n"] = [f"{row.sizes[0]:,}" for row in rows]
    heading = f"{heading} " if heading in beside else heading  # a statistic may have any name
    table = {heading: names, **beside, **dict(figures)}
    return Report(title, table, _sentence(result), of_samples)


def _sentence(result: "Estimates") -> str:
    """What the comparisons show, in plain words."""
    rows, null, level = result._rows, result._contrasts.null, result.confidence_level
    is_clear, estimates = result._is_clear, np.atleast_1d(result.estimate)
    if len(rows) == 1:
        verdict = "is hard to put down to chance" if is_clear[0] else "could be chance"
        finding = _finding(rows[0], estimates[0], result._contrasts)
        if estimates[0] != null:
            is_tested = result.alternative != ("less" if estimates[0] > null else "greater")
            finding += f", which {verdict if is_tested else 'is not the direction tested'}"
        return f"{finding}. {result._claim()}"
    allowance = "after allowing" if result.adjust else "with no allowance"
    count = f"{np.count_nonzero(is_clear):,}" if is_clear.any() else "none"
    what = {"two-sided": "difference", "greater": "rise", "less": "fall"}[result.alternative]
    sentence = (
        f"With {percent(level)} confidence, and {allowance} for their number, {count} of "
        f"{np.count_nonzero(~np.isnan(estimates)):,} comparisons "
        f"show{'s' * (count in ('1', 'none'))} a clear {what}"
    )
    clear = np.flatnonzero(is_clear)
    findings = [
        _finding(rows[at], estimates[at], result._contrasts) for at in clear[:_MOST_FINDINGS]
    ]
    if len(clear) > _MOST_FINDINGS:
        findings.append(f"and {len(clear) - _MOST_FINDINGS:,} more")
    sentence += f": {'; '.join(findings)}." if findings else "."
    return f"{sentence} {result._scope()}" if result.adjust else sentence


def _finding(row: Row, estimate: float, contrasts: Contrasts) -> str:
    """Such as "rate is higher in B than in A"."""
    null, segment = contrasts.null, spelled_level(row.segment, contrasts.segment_column)
    subject = row.statistic if row.segment is None else f"{row.statistic} for {segment}"
    if estimate == null:
        return f"{subject} is the same in {row.sample} as in {row.baseline}"
    is_reversed = null == 1 and row.values[1] < 0  # a ratio to a negative baseline
    direction = "higher" if (estimate > null) != is_reversed else "lower"
    return f"{subject} is {direction} in {row.sample} than in {row.baseline}"
