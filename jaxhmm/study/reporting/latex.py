"""A study's `tables.tex`: the tables of its report, for the booktabs package."""

import re
from collections.abc import Iterator, Sequence

from jaxhmm.report.document import Table, TableRow
from jaxhmm.study.reporting import result_tables
from jaxhmm.study.reporting.findings import Findings

_PREAMBLE = (
    "% The tables of a simulation study by jaxhmm, for \\input. They need \\usepackage{booktabs}.\n"
    "% Names in other scripts than the Latin one need XeLaTeX or LuaLaTeX, and a font for them.\n"
)
_LINES_ON_A_PAGE = 44
_LONGEST_CELL = 200  # letters
_WRAPPED = 48  # a column with a longer text is set as a paragraph
_ESCAPES = {
    **{x: f"\\{x}" for x in "&%$#_{}"},
    # In braces, so that neither is taken for an option of the rule or the line break before it.
    **{x: f"{{{x}}}" for x in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
}


def escaped(text: str) -> str:
    """So that LaTeX prints it as it is."""
    text = "".join(_ESCAPES.get(x, x) if x.isprintable() else " " for x in text)
    return re.sub("-(?=-)", "-{}", text)  # or two would make a dash


def _cell(text: str, is_number: bool = False) -> str:
    text = escaped(text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "...")
    if is_number:
        return re.sub(r"-(?=\d|inf)", "$-$", text)
    return "{}" + text if text.startswith("(") else text  # after a rule, that would trim it


def _line(cells: Sequence[str], text_columns: int) -> str:
    return " & ".join(_cell(x, i >= text_columns) for i, x in enumerate(cells)) + r" \\"


def _pages(rows: Sequence[TableRow]) -> Iterator[list[TableRow]]:
    """A float cannot break across pages, so a long table is several."""
    page: list[TableRow] = []
    lines = 0.0
    for row in rows:
        if lines > _LINES_ON_A_PAGE:
            yield page
            page = []
            lines = 0
        has_heading = bool(row.group) and (not page or page[-1].group != row.group)
        lines += 1 + max(map(len, row.cells)) // _WRAPPED + 1.5 * has_heading
        page.append(row)
    if page:
        yield page


def _tabular(table: Table, rows: Sequence[TableRow]) -> list[str]:
    count = len(table.headings)
    is_long = [any(len(x.cells[i]) > _WRAPPED for x in rows) for i in range(table.text_columns)]
    forms = "".join(r"p{0.4\linewidth}" if x else "l" for x in is_long)
    lines = [
        rf"\begin{{tabular}}{{{forms}{'r' * (count - table.text_columns)}}}",
        r"\toprule",
        _line(table.headings, count),
        r"\midrule",
    ]
    group = ""
    for row in rows:
        if row.group and row.group != group:
            lines += [r"\addlinespace"] * bool(group)
            lines.append(rf"\multicolumn{{{count}}}{{l}}{{\textit{{{_cell(row.group)}}}}} \\")
        group = row.group
        lines.append(_line(row.cells, table.text_columns))
    return [*lines, r"\bottomrule", r"\end{tabular}%"]


def as_latex(table: Table) -> str:
    """Empty for a table without rows."""
    pages = list(_pages(table.rows))
    lines = []
    for place, rows in enumerate(pages):
        if place:
            caption = [r"\addtocounter{table}{-1}", r"\caption[]{Continued.}"]
        else:
            caption = [rf"\caption{{{escaped(table.caption)}}}", rf"\label{{tab:{table.name}}}"]
        lines += [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            *caption,
            r"\smallskip\makebox[\linewidth]{%",  # a wide one spreads into both margins
            *_tabular(table, rows),
            "}",
            r"\end{table}",
            # LaTeX can hold back only so many floats.
            *[r"\clearpage"] * (len(pages) > 1),
            "",
        ]
    return "\n".join(lines)


def latex_tables(findings: Findings) -> str:
    """All but the times, so that the file is the same in every run of a study."""
    tables = [
        result_tables.replicates_table(findings),
        result_tables.failures_table(findings),
        result_tables.errors_table(findings),
        result_tables.intervals_table(findings),
        result_tables.converged_table(findings),
        result_tables.power_table(findings),
        result_tables.measures_table(findings),
        result_tables.choices_table(findings),
        result_tables.calibration_table(findings),
        *result_tables.parameter_tables(findings),
        *result_tables.differences_tables(findings),
    ]
    return "\n".join([_PREAMBLE, *filter(None, map(as_latex, tables))])
