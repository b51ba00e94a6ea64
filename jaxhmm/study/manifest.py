"""`study.json`: what a folder's study is, and whether a design is that same study."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from jaxhmm._jax.rounding import TOLERABLE
from jaxhmm.errors import InputError
from jaxhmm.files.writing import write_whole
from jaxhmm.study.batches import Batching, make_batchings
from jaxhmm.study.design import Design, Source, load_design, parse_design
from jaxhmm.study.scenario import Scenario, canonical, describe, digest
from jaxhmm.study.settings import FIRST_STAGE
from jaxhmm.study.tables.columns import OUTPUTS
from jaxhmm.study.versions import FORMAT_VERSION, as_meant

NAME = "study.json"

_OUR_NAMES = (*OUTPUTS, "replicates")
_ADVICE = "Nothing was changed. Choose another folder"


def environment() -> dict[str, str]:
    versions = {name: version(name) for name in ("jaxhmm", "jax", "jaxlib", "numpy")}
    device = f"{jax.devices()[0].device_kind} ({platform.machine()})"
    return versions | {"device": device, "precision": jax.numpy.result_type(float).name}


def _identity(scenario: Scenario) -> dict[str, Any]:
    settings = scenario.stated.model_dump(mode="json", exclude_defaults=True)
    if scenario.stated.truth.source is not None:  # its defaults are not the usual ones
        settings = scenario.settings.model_dump(mode="json", exclude_defaults=True)
        settings["truth"] = canonical(scenario.truth_identity)
    elif scenario.settings.initial != "stationary":
        settings["initial"] = scenario.settings.initial
    # A value that equals the usual default still says something where the default is another.
    unusual = ["max_sweeps"] * (scenario.options[0].is_general and bool(scenario.max_sweeps))
    unusual += ["missing", "known"] * (scenario.stated.truth.source is not None)
    settings |= scenario.stated.model_dump(include=set(unusual), exclude_unset=True)
    # In every format, a record without `sweeps` stands for chains of exactly the first stage.
    if scenario.max_sweeps is not None:
        settings["sweeps"] = "until converged"
    elif settings.get("sweeps") == FIRST_STAGE:
        del settings["sweeps"]
    return {"levels": scenario.levels, "settings": settings}


def fingerprint(scenario: Scenario, seed: int) -> str:
    return digest([seed, canonical(_identity(scenario))]).hex()[:16]


def begin(folder: Path, design: Design, batchings: list[Batching] | None = None) -> list[Batching]:
    batchings = batchings or make_batchings(design.scenarios)
    manifest = {
        "format_version": design.version,
        "name": design.name,
        "seed": design.seed,
        "environment": environment(),
        "design": design.table,
        "scenarios": [
            _identity(scenario) | {"batching": batching.as_json()}
            for scenario, batching in zip(design.scenarios, batchings, strict=True)
        ],
    }
    write_whole(folder / NAME, json.dumps(manifest))
    return batchings


def _read(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / NAME).read_text(encoding="utf-8"))
        is_newer = manifest["format_version"] > FORMAT_VERSION
        if not is_newer:
            manifest["batchings"] = [
                Batching.from_json(x["batching"]) for x in manifest["scenarios"]
            ]
            manifest["design"] = dict(manifest["design"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / NAME} is damaged or is not a study's. {_ADVICE}") from None
    if is_newer:
        raise InputError(f"{folder} was written by a newer jaxhmm. Upgrade to open it")
    return manifest


def stored_environment(folder: Path) -> dict[str, str]:
    return dict(_read(folder)["environment"])


def stored_design(folder: Path) -> Design:
    if not (folder / NAME).is_file():
        raise InputError(f"{folder} is not a study's folder: it has no {NAME}")
    manifest = _read(folder)
    return parse_design(manifest["design"], manifest["name"], {}, manifest["format_version"], {})


def design_for(folder: Path, source: Source, **overrides: int | None) -> Design:
    """The design to run in `folder`, with the defaults under which a study there began."""
    version = _read(folder)["format_version"] if (folder / NAME).is_file() else FORMAT_VERSION
    design = load_design(source, version, **overrides)
    if version == 1 and any(x.rounding > TOLERABLE for x in design.scenarios):
        raise InputError(
            f"{folder} was begun in float32, which cannot hold this design's data. {_ADVICE}"
        )
    return design


def stored_batchings(folder: Path, design: Design) -> list[Batching] | None:
    """None for a folder that is free. A folder that holds something else is refused."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but the output must be a folder")
    taken = [name for name in _OUR_NAMES if (folder / name).exists()]
    if not (folder / NAME).exists():
        if taken:
            raise InputError(f"{folder} already holds {taken[0]} from something else. {_ADVICE}")
        return None
    manifest = _read(folder)
    if difference := _difference(manifest, design):
        raise InputError(f"{folder} holds another study: {difference}. {_ADVICE}")
    return list(manifest["batchings"])


def _difference(manifest: dict[str, Any], design: Design) -> str | None:
    if [x["levels"] for x in manifest["scenarios"]] != [x.levels for x in design.scenarios]:
        return "its factors or their levels differ"
    if manifest["seed"] != design.seed:
        return f"its seed is {manifest['seed']}, not {design.seed}"
    for stored, scenario in zip(manifest["scenarios"], design.scenarios, strict=True):
        versions = (manifest["format_version"], design.version)
        then, now = (as_meant(scenario.stated, x) for x in versions)
        if then != now:
            return "it was begun with the defaults of another version"
        old = stored["settings"]
        new = _identity(scenario)["settings"]
        for key in sorted(old.keys() | new.keys()):
            if old.get(key) != new.get(key):
                where = f" in {describe(scenario.levels)}" if scenario.levels else ""
                what = "function" if key in ("generator", "estimator", "measures") else "setting"
                return f"its {what} for {key} differs{where}"
    return None
