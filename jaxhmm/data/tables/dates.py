"""Reading a whole column of times by one format."""

import re

import numpy as np
import pandas as pd

from jaxhmm.errors import InputError

# The formats that have no strptime codes.
NUMBER = "number"
CLOCK = "clock"
ISO = "ISO8601"

MONTH = (
    r"(?<![a-z])(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
WEEKDAY = r"(?<![a-z])(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?(?![a-z])"
_DAYS_OF_WEEK = {"mon": 0, "tue": 1, "wed": 2, "thu": 3, "fri": 4, "sat": 5, "sun": 6}
_TIME_OF_DAY = (
    r"(?:(?P<days>\d+) days?,? )?(?<!\d)(?P<hours>\d{1,3}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d))?(?P<fraction>[.,]\d+)? ?(?:(?P<half>[ap])\.?m\b\.?)? ?"
    r"(?P<zone>(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?(?![-/.\w])"
    r"|utc|(?!oct|sat|sept)[a-z]{0,3}[tz]\b)?"
)
_HOUR_WITHOUT_COLON = (
    r"^(\d{8}|\d+[-/.]\w+[-/.]\d+)(?:[ t]|_(?=\d{4}))([01]\d|2[0-4])([0-5]\d)?([0-5]\d)?h?$"
)
_ZONED_CLOCK = r"T?%[HI]:%M(:%S)?(\.%f)? ?(%p)? ?%[zZ]"
# Hours ahead of UTC. They matter only where one column has several zones.
_ZONES: dict[str, float] = {"z": 0, "utc": 0, "gmt": 0, "bst": 1, "wet": 0, "west": 1, "cet": 1}
_ZONES |= {"cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3, "nzst": 12, "nzdt": 13}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONES |= {"ast": -4, "adt": -3, "nst": -3.5, "ndt": -2.5}
_ZONES |= {"akst": -9, "akdt": -8, "aest": 10, "aedt": 11, "acst": 9.5, "acdt": 10.5}


def parsed(texts: pd.Series, form: str) -> pd.Series:
    """Numbers, durations or dates, with a missing value wherever a text does not fit.

    Args:
        texts: The cells, in lower case.
        form: `CLOCK`, `ISO`, a name with %n for its number, or strptime's codes with %q for a
            quarter. If it has no time of day, one that stands beside the date is read too.
    """
    if "%n" in form:
        before, _, after = (re.escape(x).replace(r"\ ", " ?") for x in form.lower().partition("%n"))
        return texts.str.extract(rf"^{before}([-+]?\d+(?:\.\d+)?){after}$")[0].astype(float)
    if form.lower() == "%a":  # strptime ignores a weekday
        days = texts.where(texts.str.fullmatch(WEEKDAY)).str[:3].map(_DAYS_OF_WEEK)
        return pd.to_timedelta(days.astype(float), unit="D")
    if re.fullmatch(r"%M\W?%S", form):  # strptime stops at 59 minutes
        fields = texts.str.extract(rf"^(\d{{1,3}}){re.escape(form[2:-2])}([0-5]\d)$").astype(float)
        return pd.to_timedelta(60 * fields[0] + fields[1], unit="s")
    if not re.search("%[HIMS]", form):
        texts = with_colons(texts)
    if form == ISO and texts.str.fullmatch(r"[-\d]{10}[ t][\d:.]+").all():  # quickly, if no zone
        return pd.to_datetime(texts.str.upper(), format=ISO, errors="coerce")
    if re.search(_ZONED_CLOCK, form):  # strptime knows few zones' names, and drops the local time
        form = re.sub(f"{_ZONED_CLOCK}|%[aA]", "", form).replace("  ", " ").strip(" ,") or CLOCK
    if re.search("%[HIMS]", form) or not texts.str.contains(":").any():
        return _dates(texts, form)

    parts = texts.str.extract(_TIME_OF_DAY)
    clock = _time_of_day(parts)
    if form == CLOCK:
        # Beside 1:00:00, 59:59 may be minutes or hours.
        is_alike = parts["seconds"].isna() == parts["seconds"].isna().iloc[0]
        return clock.where(is_alike & (date_part(texts) == ""))
    local = _dates(date_part(texts), form) + clock.fillna(pd.Timedelta(0))
    zones = parts["zone"].fillna("")
    if zones.nunique() == 1 or clock.nunique() == 1:  # a clock change leaves daily data daily
        return local
    ahead = zones.map({zone: _hours_ahead(zone) for zone in zones.unique()})
    return (local - pd.to_timedelta(ahead, unit="h")).dt.tz_localize("UTC")


def with_colons(texts: pd.Series) -> pd.Series:
    """With clock times such as 9 am, or 09 and 0930 after a date, written in full."""
    if ":" in texts.iloc[0]:
        return texts
    texts = texts.str.replace(r"(?<![\d:.])(\d\d?)(?= ?[ap]\.?m\b)", r"\1:00", regex=True)
    return texts.str.replace(
        _HOUR_WITHOUT_COLON, lambda x: "{} {}:{}:{}".format(*x.groups("00")), regex=True
    )


def date_part(texts: pd.Series) -> pd.Series:
    """Without the time of day, the zone, the weekday, and endings such as that of 1st."""
    rest = texts.str.replace(rf"(?:t|\bat )?{_TIME_OF_DAY}", "", regex=True)
    rest = rest.str.replace(rf"\(?{WEEKDAY}[.,)]*|(?<=\d)(?:st|nd|rd|th)\b", "", regex=True)
    return rest.str.replace(r"\s+", " ", regex=True).str.strip(" ,:_-")


def _dates(texts: pd.Series, form: str) -> pd.Series:
    if form == CLOCK:
        return pd.Series(pd.NaT, texts.index)
    if not re.search("%[aAHIMS]", form) and texts.str.contains("[a-z]").any():
        texts = date_part(texts)
    texts = texts.str.replace(f"{MONTH}|{WEEKDAY}", lambda name: name[0][:3], regex=True)
    codes = form.replace("%B", "%b").replace("%A", "%a").replace("%q", "%m")
    if (week := re.search("%[VUW]", codes)) and not re.search("%[uwa]", codes):
        return _weeks(texts, codes, week[0])
    codes = codes.replace("%Y", "%G") if "%V" in codes else codes
    try:
        dates = pd.to_datetime(texts.str.upper(), format=codes, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--time-format {form} cannot be used: {error}") from None
    dates = dates if "%z" in form.lower() else dates.dt.tz_localize(None)
    if "%q" in form:
        months = (dates.dt.year * 100 + dates.dt.month * 3 - 2).astype("Int64")
        return pd.to_datetime(months.astype(str), format="%Y%m", errors="coerce")
    is_clock = form != ISO and not re.search("%[YyGmbBdj]", form)
    return dates - dates.dt.normalize() if is_clock else dates


def _weeks(texts: pd.Series, form: str, code: str) -> pd.Series:
    """Each week's first day. strptime reads a week only beside a weekday and a full year."""
    fields = _dates(texts, form.replace("%G", "%Y").replace(code, "%M"))  # the week as minutes
    if fields.dtype.kind != "M":
        raise InputError(f"--time-format {form} cannot be used: a week needs its year")
    week_1 = {"%V": "%G-W%V-%u", "%W": "%Y-W%W-%w", "%U": "%Y-W%U-%w"}[code]
    first_days = fields.dt.strftime("%Y-W01-0" if code == "%U" else "%Y-W01-1")
    days = pd.to_datetime(first_days, format=week_1, errors="coerce")
    days += pd.to_timedelta(7 * (fields.dt.minute - 1), unit="D")
    # Not every year has a week 53, and an ISO week belongs to the year of its Thursday.
    if code == "%V":
        return days.where((days + pd.Timedelta(days=3)).dt.year == fields.dt.year)
    return days.where(days.dt.year <= fields.dt.year)


def _time_of_day(parts: pd.DataFrame) -> pd.Series:
    numbers = parts[["days", "hours", "minutes", "seconds"]].astype(float)
    fraction = parts["fraction"].fillna("0").str.replace(",", ".").astype(float)
    hours = numbers["hours"]
    hours = hours.where(parts["half"].isna(), hours % 12 + 12 * (parts["half"] == "p"))
    minutes = (24 * numbers["days"].fillna(0) + hours) * 60 + numbers["minutes"]
    seconds = 60 * minutes + numbers["seconds"].fillna(0)
    is_stopwatch = parts["seconds"].isna() & parts["fraction"].notna()  # 1:02.5 has no hours
    return pd.to_timedelta(seconds.mask(is_stopwatch, minutes) + fraction, unit="s").dt.round("us")


def _hours_ahead(zone: str) -> float:
    if offset := re.search(r"([-+])(\d\d?):?(\d\d)?$", zone):
        return float(f"{offset[1]}1") * (int(offset[2]) + int(offset[3] or 0) / 60)
    return _ZONES.get(zone, np.nan)
