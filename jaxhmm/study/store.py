"""A study's folder: what it was run with, its replicates in shards, and its tables."""

import contextlib
import json
import platform
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import h5netcdf
import jax
import numpy as np
import pandas as pd

from jaxhmm.errors import InputError
from jaxhmm.output.files import replacing, write_csv, write_whole
from jaxhmm.study.design import Design
from jaxhmm.study.plan import Plan, make_plans
from jaxhmm.study.scenario import Scenario, describe
from jaxhmm.study.scores import Scores

FORMAT_VERSION = 1

_MANIFEST = "study.json"
_OUR_NAMES = ("summary.csv", "parameters.csv", "replicates")
_ADVICE = "Nothing was changed. Choose another folder"


def _environment() -> dict[str, str]:
    versions = {name: version(name) for name in ("jaxhmm", "jax", "jaxlib", "numpy")}
    device = f"{jax.devices()[0].device_kind} ({platform.machine()})"
    return versions | {"device": device, "precision": jax.numpy.result_type(float).name}


def _identity(scenario: Scenario) -> dict[str, Any]:
    settings = scenario.settings.model_dump(mode="json", exclude_defaults=True)
    return {"levels": scenario.levels, "settings": settings}


class Store:
    def __init__(self, folder: Path, plans: list[Plan]) -> None:
        self.folder, self.plans, self._environment = folder, plans, _environment()

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Path, design: Design) -> Iterator["Store"]:
        """A new folder, or one that holds this same study, locked for this run."""
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, but the output must be a folder")
        _stored_plans(folder, design)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another run is using {folder}. Wait for it, or stop it") from None
        with lock:
            yield cls(folder, _stored_plans(folder, design) or _begin(folder, design))

    def _shards(self, scenario: Scenario) -> list[tuple[range, Path]]:
        paths = (self.folder / "replicates" / f"{scenario.index:04d}").glob("*.nc")
        names = [(re.fullmatch(r"(\d{8})-(\d{8})", path.stem), path) for path in sorted(paths)]
        return [(range(int(name[1]), int(name[2]) + 1), path) for name, path in names if name]

    def stored(self, scenario: Scenario) -> list[range]:
        return [replicates for replicates, _ in self._shards(scenario)]

    def missing(self, scenario: Scenario, count: int) -> Iterator[range]:
        """The batches that are needed to have the first `count` replicates."""
        size, done = self.plans[scenario.index].replicates, 0
        for held in [*self.stored(scenario), range(count, count)]:
            stop = min(held.start, count)
            yield from (range(first, min(first + size, stop)) for first in range(done, stop, size))
            done = max(done, held.stop)

    def write(self, scenario: Scenario, replicates: range, scores: Scores) -> None:
        name = f"{replicates[0]:08d}-{replicates[-1]:08d}.nc"
        path = self.folder / "replicates" / f"{scenario.index:04d}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        axes = ("replicate", "parameter")
        with replacing(path) as scratch, h5netcdf.File(scratch, "w") as file:
            file.dimensions = dict(zip(axes, scores.estimate.shape, strict=True))
            file.attrs.update(self._environment, format_version=FORMAT_VERSION)
            for name, values in {"replicate": np.array(replicates), **scores._asdict()}.items():
                stored = values.astype(np.int8) if values.dtype == bool else values
                file.create_variable(name, axes[: values.ndim], data=stored, fletcher32=True)

    def read(self, scenario: Scenario) -> Iterator[Scores]:
        done = 0
        for replicates, path in self._shards(scenario):
            try:
                with h5netcdf.File(path, "r", decode_vlen_strings=True) as file:
                    found, *arrays = (file[name][:] for name in ("replicate", *Scores._fields))
                if found.tolist() != list(replicates) or replicates.start < done:
                    raise ValueError
            except (OSError, KeyError, ValueError, RuntimeError):
                raise InputError(
                    f"{path} is damaged. Delete it and run the same command again, which "
                    "computes only its replicates"
                ) from None
            done = replicates.stop
            yield Scores._make(x.astype(bool) if x.dtype == np.int8 else x for x in arrays)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        write_csv(self.folder / name, table, 8)


def _begin(folder: Path, design: Design) -> list[Plan]:
    plans = make_plans(design.scenarios)
    manifest = {
        "format_version": FORMAT_VERSION,
        "name": design.name,
        "seed": design.seed,
        "environment": _environment(),
        "design": design.text,
        "scenarios": [
            _identity(scenario) | {"plan": plan.as_json()}
            for scenario, plan in zip(design.scenarios, plans, strict=True)
        ],
    }
    write_whole(folder / _MANIFEST, json.dumps(manifest, indent=1))
    return plans


def _stored_plans(folder: Path, design: Design) -> list[Plan] | None:
    """None for a folder that is free. A folder that holds something else is refused."""
    path = folder / _MANIFEST
    if not path.exists():
        if taken := [name for name in _OUR_NAMES if (folder / name).exists()]:
            raise InputError(f"{folder} already holds {taken[0]} from something else. {_ADVICE}")
        return None
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        if manifest["format_version"] > FORMAT_VERSION:
            difference: str | None = "it was written by a newer jaxhmm"
        else:
            difference = _difference(manifest, design)
        if not difference:
            return [Plan.from_json(stored["plan"]) for stored in manifest["scenarios"]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged or is not a study's. {_ADVICE}") from None
    raise InputError(f"{folder} holds another study: {difference}. {_ADVICE}")


def _difference(manifest: dict[str, Any], design: Design) -> str | None:
    if [stored["levels"] for stored in manifest["scenarios"]] != [
        s.levels for s in design.scenarios
    ]:
        return "its factors or their levels differ"
    if manifest["seed"] != design.seed:
        return f"its seed is {manifest['seed']}, not {design.seed}"
    for stored, scenario in zip(manifest["scenarios"], design.scenarios, strict=True):
        old, new = stored["settings"], _identity(scenario)["settings"]
        for key in sorted(old.keys() | new.keys()):
            if old.get(key) != new.get(key):
                where = f" in {describe(scenario.levels)}" if scenario.levels else ""
                return f"its setting for {key} differs{where}"
    return None
