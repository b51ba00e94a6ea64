"""Rows of totals, and further header rows, are refused. Data that resemble them are read."""

import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.reading import read

RT = np.random.default_rng(0).integers(300, 700, (3, 8))
HEADER = "id,trial,rt"
BLOCKS = [[f"s{i},{t},{x}" for t, x in enumerate(row, 1)] for i, row in enumerate(RT)]
BODY = [line for block in BLOCKS for line in block]
USES = [
    {"outcome": "rt:gaussian", "sequence": "id"},
    {"outcome": "rt:gaussian"},
    {"outcome": "rt:gaussian", "sequence": "id", "time": "trial"},
]


@pytest.fixture(params=["csv", "xlsx", "frame"])
def saved(request, tmp_path):
    """Gives the table in one form, and the place that its row 0, 1, ... has there."""

    def saved(lines):
        path = tmp_path / "data.csv"
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        if request.param == "csv":
            return path, lambda row: f"line {row + 2}"
        frame = pd.read_csv(path)
        if request.param == "frame":
            return frame, lambda row: f"row {row}"
        frame.to_excel(tmp_path / "data.xlsx", index=False)
        return tmp_path / "data.xlsx", lambda row: f"row {row + 2}"

    return saved


def after_each(template):
    return [
        line
        for i, (block, x) in enumerate(zip(BLOCKS, RT, strict=True))
        for line in (*block, template.format(id=f"s{i}", sum=x.sum(), mean=round(x.mean(), 2)))
    ]


FEET = {
    "TOTAL": RT.sum(),
    "Grand total": RT.sum(),
    "Sum:": RT.sum(),
    "mean": round(RT.mean(), 1),
    "Average": 1,
    "SD": round(RT.std(ddof=1), 2),
    "Std. Dev.": round(RT.std(), 2),
    "Median": np.median(RT),
    "Min": RT.min(),
    "Max": RT.max(),
    "N": RT.size,
    "Count": RT.size,
    "Yhteensä": RT.sum(),
    "": RT.sum(),
}
REFUSED = {f"foot {name}": ([*BODY, f"{name},,{x}"], 24) for name, x in FEET.items()} | {
    "label in the second column": ([*BODY, f",Total,{RT.sum()}"], 24),
    "unlabelled sd": ([*BODY, f",,{RT.std():.2f}"], 24),
    "a label with units": ([*BODY, "Mean (ms),4,500"], 24),
    "a population's sd": ([*BODY, f"SD,2.29,{RT.std():.2f}"], 24),
    "unlabelled mean": ([*BODY, f",,{RT.mean():.2f}"], 24),
    "no empty cell": ([*BODY, f"Total,108,{RT.sum()}"], 24),
    "several": ([*BODY, "Min,1,5", "Max,8,900", "Mean,4.5,500"], 24),
    "at the top": ([f"Total,,{RT.sum()}", *BODY], 0),
    "in the middle": ([*BODY[:11], "Total,,99", *BODY[11:]], 11),
    "s0 Total": (after_each("{id} Total,,{sum}"), 8),
    "Total s0": (after_each("Total {id},,{sum}"), 8),
    "s0 Average": (after_each("{id} Average,4.5,{mean}"), 8),
    "Subtotal": (after_each("Subtotal,,{sum}"), 8),
    "means by subject": (after_each("{id},Mean,{mean}"), 8),
    "unlabelled subtotals": (after_each("{id},,{sum}"), 8),
    "unlabelled means": (after_each("{id},,{mean}"), 8),
    "means by subject below": ([*BODY, "s0,Mean,4", "s1,Mean,5", "s2,Mean,6"], 24),
    "units": ([",,ms", *BODY], 0),
    "units in brackets": (["[-],[no.],[ms]", *BODY], 0),
    "no units": ([",-,-", *BODY], 0),
    "long names": (["Participant,Trial number,Reaction time", *BODY], 0),
}


@pytest.mark.parametrize(("lines", "row"), REFUSED.values(), ids=REFUSED)
def test_a_row_that_is_no_step_is_refused_with_its_place(saved, lines, row):
    table, place = saved([HEADER, *lines])
    for use in USES:
        with pytest.raises(jh.InputError, match=f"{place(row)} looks like"):
            read(table, Columns.parse(**use))


ANSWERS = [f"R_{i // 4},{'yes' if i % 3 else 'no'}" for i in range(16)]
IMPORT_CODES = '"{""ImportId"":""a""}","{""ImportId"":""b""}"'


@pytest.mark.parametrize(
    "extra",
    [
        ["Response ID,Did you sleep well?", IMPORT_CODES],
        ["Response ID,Sleep"],
        ["Respondent,Please rate last night's sleep"],
        [",Did you sleep well?"],
    ],
)
def test_a_surveys_questions_are_refused(saved, extra):
    table, place = saved(["ResponseId,Q7", *extra, *ANSWERS])
    with pytest.raises(jh.InputError, match=f"{place(0)} looks like a second header"):
        read(table, Columns.parse("Q7"))


@pytest.mark.parametrize("last", ["Total,9,9,9", "Mean,1,1,1", "Max,7,8,9", ",16,17,24"])
def test_a_wide_tables_summary_is_refused(saved, last):
    rows = ["al,1,8,3", "bo,7,2,4", "cy,2,1,9", "di,3,4,2", "ed,3,2,6"]
    table, place = saved(["id,t1,t2,t3", *rows, last])
    with pytest.raises(jh.InputError, match=f"{place(5)} looks like totals"):
        read(table, Columns.parse(None, wide="t1:t3:poisson"))


def test_what_pandas_appends_is_refused():
    frame = pd.DataFrame({"rt": RT.ravel(), "trial": np.tile(np.arange(8), 3)})
    totalled = frame.copy()
    totalled.loc["Total"] = frame.sum()
    names = pd.DataFrame([list(frame)], columns=frame.columns)
    for table, message in [
        (totalled, "row Total looks like totals"),
        ([frame, totalled], "table 2, row Total looks like totals"),
        (pd.concat([frame, frame.describe()]), "row (count|mean) looks like totals"),
        (pd.concat([frame, names, frame], ignore_index=True), "row 24 looks like a second header"),
    ]:
        with pytest.raises(jh.InputError, match=message):
            read(table, Columns.parse("rt:gaussian"))


def with_column(labels):
    return [f"x,{HEADER}", *(f"{x},{line}" for x, line in zip(labels, BODY, strict=True))]


def renamed(name):
    return [HEADER, *(line.replace("s2", name) for line in BODY)]


LONG, RATED = USES[0], {"outcome": ["x", "rt:gaussian"], "sequence": "id"}
WIDE = {"outcome": None, "wide": "t1:t3", "sequence": "id"}
READ = {
    "a subject called Max": (renamed("Max"), LONG),
    "Max with one row": ([HEADER, *BODY, "Max,1,512"], LONG),
    "a state's code": (renamed("SD"), LONG),
    "a film": ([HEADER, *BODY, "Total Recall,1,512"], LONG),
    "a rating": (with_column(["low", "average", "high"] * 7 + ["low", "high", "average"]), RATED),
    "a rare rating": (with_column(["none"] * 12 + ["partial"] * 11 + ["total"]), RATED),
    "above average": (with_column(["high", "high average", "average"] * 8), RATED),
    "a condition": (with_column(["A"] * 8 + ["SD"] * 8 + ["N"] * 8), LONG),
    "conditions by trial": (with_column(["A", "mean", "SD", "N"] * 6), LONG),
    "a first row that is missing": ([HEADER, "s0,0,lost", *BODY], LONG | {"missing": "lost"}),
    "missing values": ([HEADER, *BODY[:9], "s1,,500", *BODY[10:-1], "s2,8,"], LONG),
    "no step after the last fix": (
        ["step,angle,rt", *(f"{x / 7:.2f},{x % 5},{x}" for x in RT[0]), ",,500"],
        USES[1],
    ),
    "wide": (["id,t1,t2,t3", "Al,1,2,1", "Bo,2,2,1", "Cy,1,1,2", "Max,2,,2"], WIDE),
    "wide states": (["id,t1,t2,t3", "SC,1,2,1", "ND,2,2,1", "NE,1,1,2", "SD,2,2,2"], WIDE),
    "wide ratings": (["id,t1,t2,t3", "1,A,N,A", "2,D,A,A", "3,A,D,D", "4,SD,SD,N"], WIDE),
}


@pytest.mark.parametrize(("lines", "use"), READ.values(), ids=READ)
def test_data_that_resemble_a_summary_are_read(saved, lines, use):
    read(saved(lines)[0], Columns.parse(**use))
