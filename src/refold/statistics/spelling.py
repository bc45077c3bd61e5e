"""What a user may have meant by an unknown statistic, metric or function.

These names are short, and the nearest in spelling is often another quantity: sem is not sum, nor
rmsle rmse. So only a synonym, or a slip of the fingers, leads to a suggestion.
"""

import re
from collections.abc import Collection
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq

from refold.data.errors import listed, shown
from refold.statistics.aggregates import AGGREGATES

# Beside these, an aggregate's title and its function in scikit-learn count as its synonyms.
_SYNONYMS = {
    "mean": "avg average",
    "sum": "total",
    "count": "n len length size nrow",
    "std": "sd stdev stddev std_dev",
    "kurtosis": "kurt",
    "cov": "covar",
    "corr": "cor correl correlation corrcoef pearson pearsonr",
    "spearman": "spearmanr",
    "quantile": "percentile",
    "trimmed_mean": "trim_mean",
    "rmse": "rmsd",
    "r2": "rsq r_squared",
    "error": "err misclassification",
    "accuracy": "acc",
    "log_loss": "cross_entropy",
    "precision": "ppv precision_score",
    "recall": "sensitivity tpr recall_score",
    "specificity": "tnr",
    "auc": "auroc roc_auc auc_roc",
    "log": "ln",
    "abs": "absolute",
}
# Other quantities that are only one slip away from one of ours.
_OTHERS = {"aic", "cvar", "mad", "map", "mde", "mpe", "msd", "mspe", "msr", "quartile", "quintile"}
_OTHERS |= {"rmae", "rms", "rse"}
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_PLACES = {key: (row, at) for row, keys in enumerate(_KEYBOARD) for at, key in enumerate(keys)}
_LONG = 6  # letters, from which a word is seldom one change away from another


def statistic_suggestion(value: object, options: Collection[str]) -> str:
    """The sentences that end a message about an unknown statistic, metric or function."""
    # A library's prefix, as in np.mean, says nothing about the quantity.
    typed = _words(str(value)[:100].rpartition(".")[2])
    spellings = [(_words(text), name) for name in options for text in _spellings(name)]
    meant = [name for words, name in spellings if "".join(words) == "".join(typed)]
    if "".join(typed) not in _OTHERS:
        meant += [name for words, name in spellings if _is_misspelt(typed, words)]
    guess = f"Did you mean {shown(meant[0])}? " if meant else ""
    return f"{guess}Choose from {listed(options, most=24)}."


def _spellings(name: str) -> list[str]:
    record = AGGREGATES.get(name)
    described = [record.title, record.sklearn_function] if record else []
    return [name, *_SYNONYMS.get(name, "").split(), *filter(None, described)]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _is_misspelt(typed: list[str], words: list[str]) -> bool:
    """Word by word, so that median_squared_error is no misspelling of mean_squared_error."""
    return len(typed) == len(words) and all(map(_is_slip, typed, words))


def _is_slip(typed: str, word: str) -> bool:
    """Whether the word was meant, and its letters were swapped, doubled, dropped or just missed."""
    if typed == word:
        return True
    if re.findall(r"\d", typed) != re.findall(r"\d", word):  # f2 is not f1, nor log2 log
        return False
    start = _n_alike(typed, word)
    end = _n_alike(typed[start:][::-1], word[start:][::-1])
    wrong, right = typed[start : len(typed) - end], word[start : len(word) - end]
    if len(right) == 2 and wrong == right[::-1]:
        return True
    if not start:  # another first letter makes another name, as in gmean, smape and sse
        return False
    if len(word) >= _LONG:
        return len(wrong + right) == 1 or SequenceMatcher(None, typed, word).ratio() > 0.82
    if len(wrong) == len(right) == 1:
        are_vowels = len(word) > 3 and {wrong, right} <= set("aeiou")
        return are_vowels or _are_neighbours(wrong, right)
    if len(wrong + right) == 1:
        return wrong == typed[start - 1] if wrong else len(word) > 3
    return False


def _n_alike(one: str, other: str) -> int:
    """How many letters two words share at their start."""
    return len(list(takewhile(bool, map(eq, one, other))))


def _are_neighbours(one: str, other: str) -> bool:
    """Whether two keys are side by side."""
    (row, at), (other_row, other_at) = _PLACES.get(one, (-1, 0)), _PLACES.get(other, (-2, 0))
    return row == other_row and abs(at - other_at) == 1
