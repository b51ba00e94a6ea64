"""Refusing rows of totals, means and the like, which would pass for steps.

A word alone proves nothing, since Max is a name and "average" is a rating. So a row is judged by
several signs together: its label, its place, its empty cells, and whether its numbers add up.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxhmm.data.tables.profiles import Profile, profiles
from jaxhmm.data.tables.subheaders import refuse_header_rows
from jaxhmm.data.tables.table import Table
from jaxhmm.errors import InputError

Statistic = Callable[[np.ndarray], float]

_SIGNS_NEEDED = 3
_ROWS_JUDGED = 12  # of those that share a label
_KEY_COLUMNS = 10  # from the left, in which the names of groups are sought
_LABELS_JUDGED = 8  # in one column


def _sd(values: np.ndarray) -> float:
    return float(np.std(values, ddof=1))


# Each statistic, the words that seldom mean anything else, and the words that often do.
_VOCABULARY: list[tuple[Statistic | None, str, str]] = [
    (np.sum, "total totals subtotal subtotals sum sums gesamt summe totaal totale somme", "all"),
    (np.mean, "mean means average averages avg overall mittelwert moyenne gemiddelde", "m ave"),
    (np.median, "median", "mdn"),
    (_sd, "stdev stddev stdevs standarddeviation stddeviation", "sd std"),
    (lambda values: _sd(values) ** 2, "variance", "var"),
    (lambda values: _sd(values) / len(values) ** 0.5, "standarderror stderror stderr", "se sem"),
    (np.min, "minimum", "min"),
    (np.max, "maximum", "max"),
    (len, "", "n count validn"),
    (None, "summary", "mode range iqr"),
]
_STATISTICS = {
    word: statistic
    for statistic, clear, ambiguous in _VOCABULARY
    for word in f"{clear} {ambiguous}".split()
}
_CLEAR = {word for _, clear, _ in _VOCABULARY for word in clear.split()}
_QUALIFIER = re.compile(r"^(grand|sub|overall|group|column|sample)\W*(?=\w)")


class _Label(NamedTuple):
    """A text that may name a statistic."""

    word: str  # in the vocabulary
    owner: str = ""  # the p0 of "p0 Total"
    is_qualified: bool = False  # as in "Grand total"


def refuse_rows_that_are_not_steps(table: Table, wanted: Sequence[str]) -> None:
    """Raise an InputError at the first further header row, or the first row of summaries.

    Args:
        table: From a file or from memory. Every column is evidence, whether in use or not.
        wanted: The columns in use, with an outcome first.
    """
    if len(table.frame) < 3 or not wanted:
        return
    columns = profiles(table, wanted)
    refuse_header_rows(table, columns)
    # Infinite and huge values only fail to add up.
    with np.errstate(all="ignore"):
        evidence = _Evidence(columns)
        found = min(evidence.labelled_rows(), default=None)
        if found is not None:
            row, label = found
            raise InputError(
                f"{table.place(row)} looks like totals or another summary ({label[:60]!r}), and "
                "not a step. Delete all such rows or, if it holds data, change that label"
            )
        unlabelled = min(evidence.unlabelled_rows(), default=None)
    if unlabelled is not None:
        raise InputError(
            f"{table.place(unlabelled)} looks like totals or means of the rows above it, and not "
            "a step. Delete all such rows"
        )


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _label(text: str) -> _Label | None:
    # Without a closing remark, as in "Mean (ms)".
    folded = re.sub(r"(?<=\S) *\([^()]*\)$", "", text.strip().casefold())
    if _letters(folded) in _STATISTICS:
        return _Label(_letters(folded), is_qualified="subtotal" in _letters(folded))
    if (unqualified := _letters(_QUALIFIER.sub("", folded))) in _CLEAR:
        return _Label(unqualified, is_qualified=unqualified.startswith("total"))
    parts = re.split(r"[\s:_]+", folded)
    if _letters(parts[-1]) in _STATISTICS:
        return _Label(_letters(parts[-1]), " ".join(parts[:-1]))
    if _letters(parts[0]) in _STATISTICS:
        return _Label(_letters(parts[0]), re.sub("^(of|for) ", "", " ".join(parts[1:])))
    return None


class _Evidence:
    """The signs of a summary in a table's rows."""

    def __init__(self, columns: list[Profile]) -> None:
        self.columns = columns
        self.length = len(columns[0].values)
        self.suspects: list[tuple[Profile, _Label, np.ndarray]] = []
        for column in columns:
            for label, rows in self._labels_in(column):
                self.suspects.append((column, label, rows))

    def _labels_in(self, column: Profile) -> Iterator[tuple[_Label, np.ndarray]]:
        """Each kind of label with its rows. "p0 Total" and "p1 Total" are of one kind."""
        kinds: dict[_Label, list[str]] = {}
        for text in column.words:
            if label := _label(text):
                kinds.setdefault(label._replace(owner="*" * bool(label.owner)), []).append(text)
        for label in sorted(kinds, key=lambda x: (x.word not in _CLEAR, x))[:_LABELS_JUDGED]:
            rows = np.flatnonzero(column.values.isin(kinds[label]))
            if len(rows) <= self.length / 3:
                yield label, rows

    def labelled_rows(self) -> Iterator[tuple[int, str]]:
        """The first row, and its text, of each label whose rows are typically summaries."""
        labelled: dict[Profile, np.ndarray] = {}
        for column, _, rows in self.suspects:
            labelled.setdefault(column, np.zeros(self.length, bool))[rows] = True
        for column, label, rows in self.suspects:
            ordinary = np.flatnonzero(~labelled[column])
            is_scattered = np.count_nonzero(np.diff(labelled[column])) > 1
            if len(ordinary) < 2 or (is_scattered and len(ordinary) < self.length / 2):
                continue  # a column of categories
            # A subject or a state that lasts for several rows has its label in a run.
            has_runs = bool(np.mean(np.diff(rows, prepend=-2) == 1) >= 0.3) and not label.owner
            judged = [int(row) for row in rows[:: len(rows) // _ROWS_JUDGED + 1]]
            guilty = [
                row
                for row in judged
                if self._signs(column, label, row, ordinary, has_runs) >= _SIGNS_NEEDED
            ]
            if len(guilty) > len(judged) / 2:
                yield guilty[0], column.text(guilty[0])
            elif len(rows) > 1 and self._is_grand_total(label, int(rows[-1])):
                yield int(rows[-1]), column.text(rows[-1])

    def _is_grand_total(self, label: _Label, row: int) -> bool:
        """A total below a table in which "total" is also a category."""
        is_sum = _STATISTICS[label.word] is np.sum
        return is_sum and row == self.length - 1 and self._adds_up(row, np.arange(row))

    def _signs(
        self, column: Profile, label: _Label, row: int, ordinary: np.ndarray, has_runs: bool
    ) -> int:
        """How many signs there are that the row is a summary. A strong one counts twice."""
        before, after = _neighbours(row, ordinary)
        is_clear = label.word in _CLEAR
        is_at_edge = self._is_at_edge(before, after, ordinary)
        misfit = _misfit(column, ordinary, is_clear, has_runs)
        has_hole = not has_runs and self._has_hole(column, row, ordinary)
        signs = is_clear + is_at_edge + misfit + has_hole
        if label.is_qualified and misfit > 0:
            signs += 2
        # "p0 Total" stands by p0's rows. "Total Recall" and "above average" are only names.
        if label.owner and not has_hole and not column.holds_numbers(ordinary):
            signs -= not self._has_owner(column.text(row), before, after)
        if signs == 0 or signs >= _SIGNS_NEEDED or has_runs:
            return signs

        statistic = _STATISTICS[label.word]
        statistics: list[Statistic] = [] if statistic is None else [statistic]
        if statistic is _sd:
            statistics.append(np.std)  # with n in place of n - 1
        blocks = _blocks(row, ordinary)
        chance = min((self._chance(row, x, f) for x in blocks for f in statistics), default=1.0)
        is_name_column = misfit > 0 or column.is_unique(ordinary)
        if chance < (0.01 if is_name_column or has_hole else 0.0005):
            return signs + 2
        first = 0 if before is None else before + 1
        end = self.length if after is None else after
        is_stacked = end - first > 1  # as SD stands below Mean
        return (
            signs + (is_name_column and chance < 0.1) + (misfit > 0 and is_at_edge and is_stacked)
        )

    def _has_owner(self, text: str, before: int | None, after: int | None) -> bool:
        """Whether the rest of a label, such as the p0 of "p0 Total", is in a neighbouring row."""
        label = _label(text)
        return label is not None and any(
            _letters(column.text(row).casefold()) == _letters(label.owner)
            for column in self.columns
            for row in (before, after)
            if row is not None
        )

    def _is_at_edge(self, before: int | None, after: int | None, ordinary: np.ndarray) -> bool:
        """At the top, at the foot, or between two groups of rows."""
        if before is None or after is None:
            return True
        return any(
            column.text(before) != column.text(after) and column.is_grouping(ordinary)
            for column in self.columns[:_KEY_COLUMNS]
        )

    def _has_hole(self, own: Profile, row: int, ordinary: np.ndarray) -> bool:
        """An empty cell where every step has one. A wide table's ragged end does not count."""
        numbers = [i for i, column in enumerate(self.columns) if column.has_number(row)]
        return any(
            column is not own and not column.text(row) and column.is_complete(ordinary)
            for column in self.columns[: max(numbers, default=0)]
        )

    def _chance(self, row: int, block: np.ndarray, statistic: Statistic) -> float:
        """Roughly how often a step would agree with the block's statistic as well as this row."""
        chances = []
        for column in self.columns:
            if not column.has_number(row) or column.is_index:
                continue
            values = column.numbers[block]
            values = values[np.isfinite(values)]
            if len(values) < 2 or np.ptp(values) == 0:
                continue  # such as the subject's number, which the summary repeats
            shown = column.numbers[row]
            tolerance = column.rounding(row)
            agrees = abs(statistic(values) - shown) <= tolerance
            share_alike = np.mean(abs(values - shown) <= tolerance)
            reach = max(np.ptp(values), abs(shown - np.median(values)))
            chances.append(max(share_alike, 2 * tolerance / reach) if agrees else np.nan)
        agreeing = [chance for chance in chances if not np.isnan(chance)]
        # A step often has the least or the greatest value in some of its columns.
        share_needed = 1 if statistic in (np.min, np.max, np.median) else 0.5
        return float(np.prod(agreeing)) if len(agreeing) >= share_needed * len(chances) else 1.0

    def unlabelled_rows(self) -> Iterator[int]:
        """Rows that have no known label, but whose numbers summarise the rows above."""
        last = self.length - 1
        above = np.arange(last)
        if self._adds_up(last, above):
            yield last
        for column in self.columns[:_KEY_COLUMNS]:
            # Subtotals under the subject's own name, as the last row of each group.
            if self.length > 10 and column.is_grouping(above):
                groups = column.first_runs(3)
                if all(self._adds_up(int(rows[-1]), rows[:-1]) for rows in groups):
                    yield int(groups[0][-1])
            # Summaries that leave a column empty, or put a word of their own among its numbers.
            odd = column.is_odd
            if 0 < odd.sum() <= self.length / 3:
                row = int(odd.argmax())
                if self._summarise(np.flatnonzero(odd)[:3], np.flatnonzero(~odd), column):
                    yield row

    def _summarise(self, rows: np.ndarray, ordinary: np.ndarray, column: Profile) -> bool:
        """Whether the rows, which are odd in that column, are sums or means of those above."""
        rows = rows[np.diff(rows, prepend=-2) > 1]  # only the first of a stack
        if rows[0] < 3:
            return False
        is_unnamed_foot = rows[0] > ordinary[-1] and column.is_first and column.is_key(ordinary)
        if is_unnamed_foot and self._has_hole(column, int(rows[0]), ordinary):
            return True
        for statistic in (np.sum, np.mean):
            chances = [
                self._chance(int(row), _blocks(int(row), ordinary)[1], statistic) for row in rows
            ]
            # In mid-table, the odd cell is more likely a missing value.
            if max(chances) < 1 and np.prod(chances) < (0.1 if is_unnamed_foot else 0.002):
                return True
        return False

    def _adds_up(self, row: int, block: np.ndarray) -> bool:
        """Whether a number is the sum of the block's, and too large to be so by chance."""
        for column in self.columns:
            if len(block) < 4 or not column.has_number(row) or column.is_index:
                continue
            shown = column.number(row)
            if abs(shown) < 10 or abs(shown) < 3 * abs(column.number(block[-1])):
                continue  # which spares most tables the parsing of the whole column
            values = np.nan_to_num(column.numbers[block])
            is_sum = abs(values.sum() - shown) <= column.rounding(row)
            if is_sum and abs(shown) >= 3 * abs(values).max():
                return True
        return False


def _misfit(column: Profile, ordinary: np.ndarray, is_clear: bool, has_runs: bool) -> int:
    """How far a label is out of place in its column, from 0 to 2."""
    if column.is_outcome:
        return 0  # where any word may be a category
    if column.holds_numbers(ordinary):
        return 2 if column.is_first and not has_runs else 1
    if has_runs:
        return 0
    # Summaries stand between the groups. A category interrupts them again and again.
    gaps = np.flatnonzero(np.diff(ordinary) > 1)[:_ROWS_JUDGED]
    interruptions = sum(column.text(ordinary[i]) == column.text(ordinary[i + 1]) for i in gaps)
    if interruptions > 1:
        return 0
    if column.is_grouping(ordinary):
        return int(interruptions == 0 or len(set(column.sample(ordinary))) > 1)
    # A label that recurs between the rows may be a condition.
    is_margin = column.is_first and not column.is_in_use and len(gaps) == 0
    return int(is_clear and (is_margin or column.is_unique(ordinary)))


def _neighbours(row: int, ordinary: np.ndarray) -> tuple[int | None, int | None]:
    """The nearest ordinary rows, above and below."""
    place = int(np.searchsorted(ordinary, row))
    before = int(ordinary[place - 1]) if place > 0 else None
    after = int(ordinary[place]) if place < len(ordinary) else None
    return before, after


def _blocks(row: int, ordinary: np.ndarray) -> list[np.ndarray]:
    """What a row may summarise: all ordinary rows, the stretch above it, or the one below."""
    place = int(np.searchsorted(ordinary, row))
    starts = np.flatnonzero(np.diff(ordinary) > 1) + 1
    start = starts[starts < place].max(initial=0)
    end = starts[starts > place].min(initial=len(ordinary))
    return [ordinary, ordinary[start:place], ordinary[place:end]]
