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
Texts = str | list[str]
Steps = Annotated[int, Field(ge=1, le=MOST_STEPS)]
States = Annotated[int, Field(ge=1, le=MOST_STATES)]
Share = Annotated[float, Field(ge=0, le=1)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Between(Strict):
    """The sd between subjects, of log odds, logs or means. Other keys name a parameter."""

    model_config = ConfigDict(extra="allow")

    transition: float | list[float] | Matrix = 0.0
    emission: float | list[dict[str, Any]] = 0.0


class Start(Strict):
    transition: Matrix | dict[str, Any] | None = None
    emission: Emissions | None = None
    initial: list[float] | None = None


class Kind(Start):
    """A share of the subjects, with the values in which they differ from the truth."""

    share: Share
    intensity: Matrix | None = None


class Concentrations(Strict):
    transition: float | Matrix = 1.0
    emission: float | Matrix | dict[str, Any] | list[Any] | None = None
    initial: float | list[float] = 1.0
    effects: float | None = None
    stays: dict[str, Any] | None = None
    group: dict[str, float] | None = None


class TruthKeys(Strict):
    transition: Matrix | dict[str, Any] | None = None
    intensity: Matrix | None = None
    emission: Emissions | None = None
    initial: list[float] | None = None
    copies: list[int] | None = None
    stays: dict[str, Any] | None = None
    effects: dict[str, Any] | None = None
    between: Between | None = None
    kinds: list[Kind] | None = None
    shared: Texts | None = None
    fix: Texts | None = None
    source: Annotated[str | None, Field(alias="from")] = None
    family: str | None = None
    prior: Concentrations | None = None


class CovariateKeys(Strict):
    kind: Literal["normal", "binary", "uniform"]
    by: Literal["step", "sequence"] = "step"
    mean: Finite | None = None
    sd: Annotated[Finite, Field(gt=0)] | None = None
    autocorrelation: Annotated[float, Field(gt=-1, lt=1)] | None = None


class IntervalKeys(Strict):
    kind: Literal["regular", "exponential", "uniform"] = "regular"
    mean: Annotated[Finite, Field(gt=0)] = 1.0


class OutlierKeys(Strict):
    share: Share
    add: Finite | Annotated[list[Finite], Field(min_length=2, max_length=2)]
    outcome: str | None = None


class FitKeys(Strict):
    """The options of `fit` that state the fitted model. None stands for the truth's own."""

    states: States | Annotated[list[States], Field(min_length=1)] | None = None
    family: str | None = None
    outcome: Texts | dict[str, str] | None = None
    formula: Texts | None = None
    covariate: Texts | None = None
    shared: Texts | None = None
    fix: Texts | dict[str, Any] | None = None
    known: bool | None = None
    continuous: bool | None = None
    copies: Steps | list[Steps] | None = None
    stays: str | None = None
    longest_stay: int | None = None
    seed: Annotated[int, Field(ge=0)] | None = None


class Settings(Strict):
    length: Steps | None = None
    lengths: Annotated[list[Steps], Field(min_length=1)] | None = None
    sequences: Steps = 1
    covariates: dict[str, CovariateKeys] = Field(default_factory=dict)
    intervals: IntervalKeys | None = None
    outliers: OutlierKeys | None = None
    missing: Annotated[float, Field(ge=0, lt=1)] | list[Share] = 0.0
    known: Share = 0.0
    truth: TruthKeys
    states: States | None = None
    symbols: Annotated[int, Field(ge=1, le=10_000)] | None = None

    fit: FitKeys = FitKeys()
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
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95

    # The user's functions, each by the label that `study.digests` gives it.
    generator: str | None = None
    estimator: str | None = None
    measures: dict[str, str] = Field(default_factory=dict)

    @property
    def given_start(self) -> tuple[str, ...]:
        """The blocks whose starting values the design gives."""
        if self.start == "truth":
            return BLOCKS
        return tuple(block for block in BLOCKS if getattr(self.start, block) is not None)

    def with_defaults(self, **values: Any) -> "Settings":
        """With those of the values that the design does not give itself."""
        unset = {name: x for name, x in values.items() if name not in self.model_fields_set}
        return self.model_copy(update=unset)


# Those that may stand at the top of a design, or under [fit].
OF_THE_FIT = (
    *("method", "multilevel", "starts", "start", "prior", "initial", "sweeps", "max_sweeps"),
    *("draws", "warmup", "thin", "chains", "relabel", "max_rhat", "min_ess", "precision"),
    *("level", "estimator"),
)

_TABLES: dict[str, type[Strict]] = {
    "truth": TruthKeys,
    "truth.between": Between,
    "truth.prior": Concentrations,
    "start": Start,
    "prior": Concentrations,
    "intervals": IntervalKeys,
    "outliers": OutlierKeys,
    "fit": FitKeys,
}
KEYS = [
    *Settings.model_fields,
    *(
        f"{table}.{field.alias or key}"
        for table, kind in _TABLES.items()
        for key, field in kind.model_fields.items()
    ),
]
_OPEN_TABLES = (
    *(f"{table}.{block}." for table in ("truth", "start") for block in BLOCKS),
    *("truth.between.", "truth.effects.", "truth.stays.", "truth.prior.emission."),
    *(
        "prior.emission.",
        "prior.group.",
        "prior.stays.",
        "covariates.",
        "measures.",
        "fit.fix.",
        "fit.outcome.",
    ),
)
_WORDS = {
    *(part for key in KEYS for part in key.split(".")),
    *Kind.model_fields,
    *CovariateKeys.model_fields,
}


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
        error = max(errors, key=lambda e: (len(e["loc"]), e["type"] == "extra_forbidden"))
    known = {*_WORDS, *model.model_fields}
    if error["loc"][0] in ("covariates", "measures") or error["type"] == "extra_forbidden":
        known |= {*map(str, error["loc"][1:2]), str(error["loc"][-1])}
    parts = [
        f"[{x}]" if isinstance(x, int) else f".{x}"
        for x in error["loc"]
        if isinstance(x, int) or x in known
    ]
    key = "".join(parts).lstrip(".")
    if error["type"] == "missing":
        raise InputError(f"{key} is missing")
    if error["type"] == "extra_forbidden":
        raise InputError(f"unknown key {key}")
    complaint = error["msg"].replace("Input should", "should").replace("instance of ", "")
    raise InputError(f"{key} is {repr(error['input'])[:60]}, but {complaint}")
