"""One scenario's settings, as a design file spells them."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jaxhmm.errors import InputError
from jaxhmm.model.hmm import BLOCKS, MOST_STATES

MOST_STEPS = 10_000_000
FIRST_STAGE = 4000  # sweeps

Checked = TypeVar("Checked", bound=BaseModel)
Matrix = list[list[float]]
Emissions = Matrix | dict[str, Any] | list[dict[str, Any]]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Between(Strict):
    """The sd between subjects, of log odds, logs or means. Other keys name a parameter."""

    model_config = ConfigDict(extra="allow")

    transition: float | list[float] = 0.0
    emission: float | list[dict[str, Any]] = 0.0


class Truth(Strict):
    transition: Matrix | dict[str, Any]
    emission: Emissions
    initial: list[float] | None = None
    copies: list[int] | None = None
    between: Between | None = None


class Start(Strict):
    transition: Matrix | dict[str, Any] | None = None
    emission: Emissions | None = None
    initial: list[float] | None = None


class Concentrations(Strict):
    transition: float | Matrix = 1.0
    emission: float | Matrix | dict[str, Any] | list[Any] | None = None
    initial: float | list[float] = 1.0
    group: dict[str, float] | None = None


class Settings(Strict):
    length: Annotated[int, Field(ge=1, le=MOST_STEPS)]
    sequences: Annotated[int, Field(ge=1, le=MOST_STEPS)] = 1
    missing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    truth: Truth
    method: Literal["gibbs", "em", "gradient"] = "gibbs"
    multilevel: bool = False
    starts: Annotated[int, Field(ge=0, le=1024)] = 8
    start: Start | Literal["truth"] = Start()
    prior: Concentrations | None = None
    initial: Literal["stationary", "fixed", "estimated"] = "stationary"
    sweeps: Annotated[int, Field(ge=1, le=10**9)] | None = None
    max_sweeps: Annotated[int, Field(ge=1, le=10**9)] = 128_000
    draws: Annotated[int, Field(ge=1)] | None = None
    warmup: Annotated[int, Field(ge=0)] | None = None
    thin: Annotated[int, Field(ge=1)] = 1
    chains: Annotated[int, Field(ge=1, le=1024)] = 1
    relabel: bool = True
    max_rhat: Annotated[float, Field(gt=1)] = 1.05
    min_ess: Annotated[float, Field(ge=0)] = 100.0
    precision: Literal["auto", "float64"] = "auto"
    states: Annotated[int, Field(ge=1, le=MOST_STATES)] | None = None
    symbols: Annotated[int, Field(ge=1, le=10_000)] | None = None

    @property
    def given_start(self) -> tuple[str, ...]:
        """The blocks whose starting values the design gives."""
        start = self.truth if self.start == "truth" else self.start
        return tuple(block for block in BLOCKS if getattr(start, block) is not None)


_TABLES: dict[str, type[Strict]] = {"truth": Truth, "start": Start, "prior": Concentrations}
KEYS = [
    *Settings.model_fields,
    *(f"truth.between.{key}" for key in Between.model_fields),
    *(f"{table}.{key}" for table, fields in _TABLES.items() for key in fields.model_fields),
]
_OPEN_TABLES = (
    "truth.transition.",
    "start.transition.",
    "truth.emission.",
    "truth.between.",
    "start.emission.",
    "prior.emission.",
    "prior.group.",
)


def is_setting(key: str) -> bool:
    """The keys of a family or a pattern are checked when that is built."""
    return key in KEYS or key.startswith(_OPEN_TABLES)


def validated(model: type[Checked], values: dict[str, Any]) -> Checked:
    """`model`, or an error that names the first wrong key."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        # Among the failed alternatives of a union, the deepest is what the user meant.
        errors = [e for e in failure.errors() if e["loc"][0] == failure.errors()[0]["loc"][0]]
        error = max(errors, key=lambda e: len(e["loc"]))
    known = {part for key in (*KEYS, *model.model_fields) for part in key.split(".")}
    parts = [
        f"[{x}]" if isinstance(x, int) else f".{x}"
        for x in error["loc"]
        if isinstance(x, int) or x in known
    ]
    key = "".join(parts).lstrip(".")
    if error["type"] == "missing":
        raise InputError(f"{key} is missing")
    complaint = error["msg"].replace("Input should", "should").replace("instance of ", "")
    raise InputError(f"{key} is {repr(error['input'])[:60]}, but {complaint}")
