"""Reading a design file, and crossing its factors into scenarios."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from jaxhmm.analysis.result import load
from jaxhmm.errors import InputError, suggestion
from jaxhmm.files.toml import Level, level_text, parse_toml, read_toml_text
from jaxhmm.study.builtin import builtin_names, builtin_text
from jaxhmm.study.dotted import at_the_top, flattened, nested, overlaid
from jaxhmm.study.functions import reads_levels
from jaxhmm.study.objects import Referred, plain
from jaxhmm.study.scenario import Scenario, Sources, describe
from jaxhmm.study.settings import KEYS, OF_THE_FIT, Settings, Strict, is_setting, validated
from jaxhmm.study.tables.columns import RESERVED
from jaxhmm.study.truth.from_fit import Record, record_of
from jaxhmm.study.versions import FORMAT_VERSION

MOST_SCENARIOS = 2000
MOST_REPLICATES = 10_000_000

_FUNCTIONS = ("generator", "estimator", "measures.")
_QUOTE = '. In a [table], a name with a dot needs quotation marks, as in "0.5"'


class _Header(Strict):
    name: str = ""
    aims: str = ""
    replicates: Annotated[int, Field(ge=1, le=MOST_REPLICATES)] = 500
    seed: Annotated[int, Field(ge=0)] = 0
    factors: dict[str, Any] = Field(default_factory=dict)
    levels: dict[str, Any] = Field(default_factory=dict)
    recorded_fits: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Design:
    name: str
    table: dict[str, Any]  # as it was given, with the overrides
    replicates: int
    seed: int
    factors: dict[str, list[Level]]
    scenarios: list[Scenario]
    sources: Sources

    @property
    def version(self) -> int:
        return self.sources.version

    def select(self, only: Mapping[str, Iterable[Level] | Level]) -> list[Scenario]:
        """The scenarios that have one of the given levels of each given factor."""
        wanted = {}
        for factor, levels in only.items():
            if factor not in self.factors:
                raise InputError(
                    f"{factor} is not a factor of this design{suggestion(factor, self.factors)}. "
                    f"Its factors are: {', '.join(self.factors) or 'none'}"
                )
            given = (
                levels if isinstance(levels, Iterable) and not isinstance(levels, str) else [levels]
            )
            wanted[factor] = [_find_level(factor, self.factors[factor], x) for x in given]
        return [s for s in self.scenarios if all(s.levels[f] in x for f, x in wanted.items())]


Source = str | Path | Mapping[str, Any] | Design


def load_design(source: Source, version: int = FORMAT_VERSION, **overrides: int | None) -> Design:
    """From a built-in name, a TOML file, or a mapping with the keys of such a file.

    `overrides` replace `replicates`, `seed` or `chains`.
    """
    given = plain(overrides)
    if isinstance(source, Design):
        return parse_design(source.table, source.name, given, version, source.sources.functions)
    if isinstance(source, Mapping):
        referred = Referred({}, {})
        table = plain(source, referred)
        table |= {"recorded_fits": table.get("recorded_fits", {}) | referred.fits}
        return parse_design(table, "study", given, version, referred.functions)
    try:
        text = builtin_text(str(source)) if source in builtin_names() else _read(Path(source))
        table = parse_toml(text)
        if "recorded_fits" in table:
            raise InputError("unknown key recorded_fits")
        return parse_design(table, Path(source).stem, given, version, {}, Path(source).parent)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _read(path: Path) -> str:
    if not path.exists():
        names = builtin_names()
        raise InputError(
            f"no such file or built-in design{suggestion(str(path), names)}. "
            f"The built-in designs are: {', '.join(names)}"
        )
    return read_toml_text(path)


def _settings_in(table: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    flat = flattened(table)
    for key in flat:
        if not is_setting(at_the_top(key)):
            last = key.rpartition(".")[2]
            hint = suggestion(key, [*KEYS, *_Header.model_fields])
            if last != key and (last in KEYS or last in _Header.model_fields):
                hint = f" ({last} belongs above the first [table])"
            elif key.partition(".")[0] not in KEYS:
                hint = hint or suggestion(key.partition(".")[0], [*KEYS, *_Header.model_fields])
            raise InputError(f"unknown key {where}{key}{hint}")
    return flat


def _find_level(factor: str, levels: list[Level], given: Level) -> Level:
    text = level_text(given).strip()
    for level in levels:
        if text == level_text(level).strip():
            return level
    for level in levels:
        if isinstance(level, int | float) and _as_number(text) == level:
            return level
    raise InputError(
        f"{text} is not a level of {factor}. Its levels are: {', '.join(map(level_text, levels))}"
        + _QUOTE * any("." in level_text(x) for x in levels)
    )


def _as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _factors(header: _Header) -> dict[str, list[Level]]:
    factors = flattened(header.factors)
    for factor, levels in factors.items():
        if factor in RESERVED or factor in _Header.model_fields:
            raise InputError(f"{factor} cannot be the name of a factor")
        if (
            not isinstance(levels, list)
            or not levels
            or not all(isinstance(x, Level) for x in levels)
        ):
            raise InputError(
                f"factors.{factor} must be a list of numbers or names. Matrices go in "
                "[levels.FACTOR.LEVEL] tables, and settings above the first [table]"
            )
        if min(len(set(levels)), len(set(map(level_text, levels)))) < len(levels):
            raise InputError(f"factors.{factor} lists a level twice")
    if (count := math.prod(map(len, factors.values()))) > MOST_SCENARIOS:
        raise InputError(
            f"the factors make {count:,} scenarios, above the limit of {MOST_SCENARIOS:,}"
        )
    return factors


def _effects(
    header: _Header, factors: dict[str, list[Level]], has_functions: bool
) -> dict[str, dict[Level, Any]]:
    """The settings that each level of each factor stands for. A function may read any factor."""
    effects = {
        factor: {
            level: {factor: level} if is_setting(at_the_top(factor)) else {} for level in levels
        }
        for factor, levels in factors.items()
    }
    for factor, tables in header.levels.items():
        if factor not in factors:
            raise InputError(
                f"levels.{factor} names no "
                f"factor{suggestion(factor, factors)}{_QUOTE * any('.' in x for x in factors)}"
            )
        if not isinstance(tables, dict) or not all(isinstance(x, dict) for x in tables.values()):
            raise InputError(f"levels.{factor} must hold a table for each level")
        for text, table in tables.items():
            level = _find_level(factor, factors[factor], text)
            effects[factor][level] |= _settings_in(table, f"levels.{factor}.{text}.")

    owners: dict[str, str] = {}
    for factor, by_level in effects.items():
        described = {_find_level(factor, factors[factor], x) for x in header.levels.get(factor, ())}
        for level, settings in by_level.items():
            if not settings and level not in described and not has_functions:
                raise InputError(
                    f"factors.{factor} is not a setting{suggestion(factor, KEYS)}, so it needs a "
                    f"table [levels.{factor}.{level_text(level)}]"
                )
            for key in settings:
                for other, owner in owners.items():
                    if owner != factor and (
                        f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.")
                    ):
                        raise InputError(f"{key} is set by two factors, {owner} and {factor}")
                owners[key] = factor
    return effects


def _check_one_spelling(keys: Iterable[str]) -> None:
    at_top = {key.partition(".")[0] for key in keys}
    for key in keys:
        name = at_the_top(key).partition(".")[0]
        if at_the_top(key) != key and name in at_top:
            raise InputError(
                f"{name} stands both at the top, or as a factor, and under [fit]. Give it once: "
                "to vary it, remove it from [fit]"
            )


def _with_records(
    known: Mapping[str, Record], source: str | None, folder: Path
) -> dict[str, Record]:
    """With that of the fit which a truth comes from. Its path counts from the design's folder."""
    if source is None or source in ("prior", *known):
        return dict(known)
    try:
        return {**known, source: record_of(load(folder / Path(source).expanduser()))}
    except InputError as error:
        raise InputError(f'truth.from must be "prior" or a saved fit, but {error}') from None


def parse_design(
    table: dict[str, Any],
    default_name: str,
    overrides: dict[str, int],
    version: int,
    functions: Mapping[str, Callable[..., Any]],
    folder: Path = Path(),
) -> Design:
    """From a design's plain values, with the user's `functions` by their labels."""
    if isinstance(table.get("fit"), dict):
        table = table | {
            "fit": {
                key: x for key, x in table["fit"].items() if key != "chains" or key not in overrides
            }
        }
    table = table | overrides
    base = _settings_in({key: x for key, x in table.items() if key not in _Header.model_fields})
    header = validated(_Header, {key: x for key, x in table.items() if key in _Header.model_fields})
    factors = _factors(header)
    labels = [x for key, x in base.items() if at_the_top(key).startswith(_FUNCTIONS)]
    # A stored design has only the labels of its functions.
    has_functions = any(str(x) not in functions or reads_levels(functions[x]) for x in labels)
    effects = _effects(header, factors, has_functions)
    set_by = {factor: {key for x in effects[factor].values() for key in x} for factor in factors}
    for factor, keys in set_by.items():
        for clash in overrides.keys() & set(map(at_the_top, keys)):
            raise InputError(f"{clash} is set by the factor {factor}; use --only instead")
    _check_one_spelling({*base, *(key for keys in set_by.values() for key in keys)})
    of_the_data = tuple(
        factor
        for factor, keys in set_by.items()
        if not keys or not all(key.partition(".")[0] in ("fit", *OF_THE_FIT) for key in keys)
    )

    sources = Sources(version, header.recorded_fits, functions, of_the_data)
    scenarios = []
    for index, combination in enumerate(itertools.product(*factors.values())):
        levels = dict(zip(factors, combination, strict=True))
        flat = dict(base)
        for factor, level in levels.items():
            flat = overlaid(flat, effects[factor][level])
        try:
            settings = validated(Settings, nested({at_the_top(key): x for key, x in flat.items()}))
            sources = sources._replace(
                fits=_with_records(sources.fits, settings.truth.source, folder)
            )
            scenarios.append(Scenario.build(index, levels, settings, sources))
        except InputError as error:
            raise InputError(f"{error}" + (f" (in {describe(levels)})" if levels else "")) from None
    table = {key: x for key, x in table.items() if key != "recorded_fits"}
    table |= {"recorded_fits": sources.fits} if sources.fits else {}
    name = header.name or default_name
    return Design(name, table, header.replicates, header.seed, factors, scenarios, sources)
