"""Refusing the keys of a design that the rest of it would leave without effect."""

from jaxhmm.errors import InputError
from jaxhmm.study.fits.options import FitOptions
from jaxhmm.study.settings import FitKeys, Settings

_OF_A_GENERATED_TRUTH = ("covariates", "intervals", "outliers", "missing", "known")
_OF_OUR_ESTIMATORS = (
    *("method", "multilevel", "starts", "initial", "sweeps", "max_sweeps"),
    *("draws", "warmup", "thin", "chains"),
)
_FOR_ANY_ESTIMATOR = ("outcome", "known", "seed")


def check_every_key_acts(stated: Settings, options: FitOptions) -> None:
    if stated.generator is not None:
        given = [x for x in _OF_A_GENERATED_TRUTH if getattr(stated, x)]
        given += [f"truth.{x}" for x in ("effects", "kinds") if getattr(stated.truth, x)]
        for key in given + ["truth.from"] * (stated.truth.source is not None):
            raise InputError(f"a generator makes the data itself, so leave out {key}")
    if stated.estimator is not None:
        given = [x for x in _OF_OUR_ESTIMATORS if x in stated.model_fields_set]
        given += ["start"] * bool(stated.given_start)
        of_the_model = [x for x in FitKeys.model_fields if x not in _FOR_ANY_ESTIMATOR]
        given += [f"fit.{x}" for x in of_the_model if getattr(stated.fit, x) is not None]
        for key in given:
            raise InputError(f"an estimator of your own makes the fit itself, so leave out {key}")
    if stated.fit.longest_stay is not None and options.stays is None:
        raise InputError("fit.longest_stay needs a fitted model with stays")
