"""The formats that a time column may have, and its times under each."""

import re

import numpy as np
import pandas as pd

from jaxhmm.data.tables.dates import CLOCK, ISO, MONTH, NUMBER, date_part, parsed, with_colons
from jaxhmm.data.tables.grids import on_a_scale
from jaxhmm.data.tables.numbers import BLANK, as_numbers, distinct_texts, is_number
from jaxhmm.data.tables.table import Cells

# Orders of a date's fields, by strptime's letters. A rare format counts only if it leaves fewer
# gaps than the usual ones, or every counter would pass for a clock.
_USUAL_ORDERS = "Ymd dmY mdY dmy mdy dbY bdY Ybd dby bdy Ym mY bY Yb by yb b Yj Yq qY YV VY YVu"
_RARE_ORDERS = "ymd bd db my ym md dm qy yq YW YU"
_USUAL_CODES = "%Y%m%d %Y%m %G%V %Y.%m %Y%m%d%H%M %Y%m%d%H%M%S"
_RARE_CODES = (
    "%Y%q %Y.%q %Y.%V %Y%j %Y%m%d%H %y%m%d %y%m %y%j %y%m%d%H %y%m%d%H%M %d%m%Y %m%d%Y %d%m%y "
    "%m%d%y %m%Y %m%d %H%M %H%M%S %H.%M %M%S %M.%S %y%V %Y.%j %Y.%m%d %Y%j%H %j%H"
)
_DIGITS = {"Y": 4, "G": 4, "j": 3, "q": 1}  # and 2 for the other codes
_NEARLY_ALL = 0.9  # a code with a slip, or with the hour 24, is still no counter


def readings(
    cells: Cells, given: str | None, fitted: str | None, decimal: str | None
) -> dict[str, pd.Series]:
    """Each row's time, by each format that the column may have.

    Args:
        cells: The time column.
        given: The user's format, which is then the only one.
        fitted: The format of a fit's own data, which settles any doubt if it fits.
        decimal: The user's decimal mark.
    """
    values = cells.values
    if values.isna().any():
        cells.refuse(values.isna().to_numpy(), "but every row needs a time")
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered and not given:
        return {"": values.cat.codes.astype(float)}
    if isinstance(values.dtype, pd.PeriodDtype):
        return {"": values.dt.to_timestamp()}
    if values.dtype.kind in "mM":
        is_arrow = isinstance(values.dtype, pd.ArrowDtype)
        return {"": pd.Series(values.tolist()) if is_arrow else values}

    index, distinct = distinct_texts(cells)
    if (blank := np.isin(np.array(distinct, object), BLANK)).any():
        cells.refuse(blank[index], "but every row needs a time")
    texts = pd.Series([" ".join(x.lower().split()) for x in distinct], dtype=object)
    if given == NUMBER or (not given and texts.iloc[:100].map(is_number).mean() > 0.5):
        numbers = as_numbers(cells, (), decimal)
        if not np.isfinite(numbers).all():
            cells.refuse(~np.isfinite(numbers), "but every row needs a time")
        plain = pd.Series(numbers).groupby(index).first()
        found = {NUMBER: plain} if given else _of_numbers(texts, plain)
        # A fitted counter may go on to 200001, which is no month unless that closes gaps.
        if fitted == NUMBER and _extent(plain) <= min(map(_extent, found.values())):
            found = {NUMBER: plain}
    else:
        found = {given: _read(texts, given)} if given else _of_texts(texts)
    if fitted and not given:
        as_fitted = found.get(fitted) if fitted == NUMBER else _read(texts, fitted)
        if as_fitted is not None and as_fitted.notna().all():
            found = {fitted: as_fitted}
    if not any(times.notna().all() for times in found.values()):
        unread = min((x.isna().to_numpy() for x in found.values()), key=np.sum)
        if given:
            reason = f"which does not fit --time-format {given}"
        else:
            reason = (
                "and no one format reads the whole column as times. Correct it, write dates as "
                "2024-01-31, or give --time-format"
            )
        cells.refuse(unread[index], reason)
    return {form: times.take(index).reset_index(drop=True) for form, times in found.items()}


def _read(texts: pd.Series, form: str) -> pd.Series:
    """As `parsed`, with the zeros put back that a code loses when it is kept as a number."""
    if re.fullmatch(r"(%[^n])+", form) and texts.str.fullmatch(r"\d+(\.0+)?").all():
        texts = texts.str.replace(r"\.0+$", "", regex=True).str.zfill(_width(form))
    elif re.fullmatch(r"%.\.(%.)+", form):
        texts = texts.str.replace(",", ".")
        width = _width(form.partition(".")[2])
        is_padded = width > 1 and texts.str.contains(r"\.0\d|\.\d{3}").any()
        if is_padded or form in ("%H.%M", "%M.%S"):
            parts = texts.str.partition(".")
            texts = parts[0] + "." + parts[2].str.ljust(width, "0")
        elif texts.str.fullmatch(r"\d+\.1[12]?").all() and form == "%Y.%m":
            texts = texts.str.replace(r"\.1$", ".10", regex=True)
    return parsed(texts, form)


def _width(code: str) -> int:
    return sum(_DIGITS.get(letter, 2) for letter in re.findall("%(.)", code))


def _extent(times: pd.Series) -> float:
    """The steps from the first time to the last, on the coarsest grid that holds them all."""
    values, _ = on_a_scale(times.dropna().drop_duplicates())
    ticks = np.rint(10_000 * (values - values.min())).clip(max=2**62).astype(np.int64)
    return float(ticks.max() / max(np.gcd.reduce(ticks), 1))


def _of_numbers(texts: pd.Series, numbers: pd.Series) -> dict[str, pd.Series]:
    has_fractions = (numbers % 1 != 0).any()
    digits = len(f"{numbers.max():.0f}")
    sample = texts.iloc[:: len(texts) // 100 + 1]

    def fitting(codes: str, share: float) -> dict[str, pd.Series]:
        found = {}
        for code in codes.split():
            is_in_shape = "." in code if has_fractions else 0 <= _width(code) - digits <= 1
            if is_in_shape and _read(sample, code).notna().mean() > 0.8:
                times = _read(texts, code)
                if re.search("%[YG]", code):
                    times = times.where(times.dt.year.between(1700, 2199))
                if times.notna().mean() >= share:
                    found[code] = times
        return found

    usual = dict(list(fitting(_USUAL_CODES, 1).items())[:1]) or {NUMBER: numbers}
    (base,) = usual.values()
    if _extent(base) < base.nunique():  # there are no gaps for a code to close
        return usual
    # A few short numbers may fit a code by chance, so it must then leave hardly any gaps.
    is_chance = len(texts) < 15 and digits < 5 and not texts.str.match(r"0\d").any()
    for code, times in fitting(f"{_USUAL_CODES} {_RARE_CODES}", _NEARLY_ALL).items():
        most = 2 * len(texts) if is_chance and "%Y" not in code else np.inf
        if _extent(times) < min(_extent(base[times.notna()]), most):
            usual[code] = times
    return usual


def _of_texts(texts: pd.Series) -> dict[str, pd.Series]:
    """The readings that fit every text or, if there are none, those that fail somewhere."""
    texts = with_colons(texts)
    date = date_part(texts.iloc[:1]).iloc[0]
    if not date or re.fullmatch(r"\d{4}-\d\d-\d\d|\d{8}(t\d+z?)?", date):
        if date:
            form = ISO
        elif ":" in texts.iloc[0]:
            form = CLOCK
        else:
            form = "%a"  # a weekday
        return {form: parsed(texts, form)}
    usual, rare = (
        {form: parsed(texts, form) for form in _date_formats(date, orders)}
        for orders in (_USUAL_ORDERS, _RARE_ORDERS)
    )
    found = {form: x for form, x in usual.items() if x.notna().all()}
    fewest = min(map(_extent, found.values()), default=np.inf)
    found |= {form: x for form, x in rare.items() if x.notna().all() and _extent(x) < fewest}
    return found or usual | rare or _of_names(texts)


def _date_formats(date: str, orders: str) -> list[str]:
    """The formats that have the separators of this date, and read it."""
    pieces = re.split(rf"({MONTH}|\d+)", date)
    separators = pieces[::2]
    fields = pieces[1::2]
    words = set(re.findall("[a-z]+", " ".join(separators)))
    if words - {"q", "quarter", "w", "wk", "week", "m", "of"} or "%" in date:
        return []
    forms = []
    for order in orders.split():
        has_week = bool(re.search("[VWU]", order))
        if len(order) != len(fields) or has_week != any(x[0] == "w" for x in words):
            continue
        if "q" not in order and any(x[0] == "q" for x in words):
            continue
        if any(len(x) != _DIGITS.get(code, len(x)) for code, x in zip(order, fields, strict=True)):
            continue
        codes = [f"%{code}" for code in order]
        form = "".join(x.upper() + code for x, code in zip(separators, [*codes, ""], strict=True))
        if parsed(pd.Series([date], dtype=object), form).notna().all():
            forms.append(form)
    return forms


def _of_names(texts: pd.Series) -> dict[str, pd.Series]:
    """Such as week 3. A hyphen is a minus sign only where it cannot be part of the name."""
    name = re.fullmatch(r"(\D*?)([-+]?)\d+(?:\.\d+)?(\D*)", texts.iloc[0])
    if not name:
        return {"": pd.Series(np.nan, texts.index)}
    before, sign, after = name.groups()
    signed = f"{before}%n{after}"
    hyphenated = f"{before}-%n{after}"
    found = {signed: parsed(texts, signed)}
    if sign == "-" and before and (unsigned := parsed(texts, hyphenated)).notna().all():
        return (found if before.endswith(" ") else {}) | _with_codes(hyphenated, unsigned)
    # Among week2 and week3, week-1 is negative only if the column passes through zero.
    numbers = found[signed]
    skips_zero = (numbers == -1) & (numbers.shift(-1) == 1)  # as study days do
    if not ((numbers == 0) | skips_zero).any():
        found[signed] = numbers.mask(texts.str.contains(r"[a-z]-\d"))
    return _with_codes(signed, found[signed])


def _with_codes(form: str, numbers: pd.Series) -> dict[str, pd.Series]:
    """The number after a name may be a code too, as in m202012."""
    if numbers.isna().any():
        return {form: numbers}
    found = _of_numbers(numbers.map("{:.15g}".format).astype(object), numbers)
    return {form if code == NUMBER else form.replace("%n", code): x for code, x in found.items()}
