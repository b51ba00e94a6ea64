"""The netCDF files that hold a few replicates' scores each."""

import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import h5netcdf
import numpy as np

from jaxhmm.errors import InputError
from jaxhmm.files.writing import write_whole
from jaxhmm.study.scores import BY_PARAMETER, FLAGS, Scores


class Shard(NamedTuple):
    replicates: range
    path: Path

    @classmethod
    def all_in(cls, folder: Path) -> list["Shard"]:
        names = [(re.fullmatch(r"(\d{8})-(\d{8})", x.stem), x) for x in sorted(folder.glob("*.nc"))]
        return [cls(range(int(name[1]), int(name[2]) + 1), path) for name, path in names if name]

    @classmethod
    def write(cls, folder: Path, scores: Scores, about: dict[str, object]) -> None:
        record = {
            "parameters": scores.parameters,
            "measures": list(scores.measures),
            "reasons": scores.reasons.tolist(),
        }
        arrays = {"replicate": scores.numbers, **scores.by_parameter, **scores.flags}
        measures = np.column_stack([np.empty((len(scores), 0)), *scores.measures.values()])
        # Built in memory, because HDF5 does not recover from a full disk.
        content = io.BytesIO()
        with h5netcdf.File(content, "w") as file:

            def add(name: str, axes: tuple[str, ...], values: np.ndarray) -> None:
                file.dimensions.update(
                    {
                        x: n
                        for x, n in zip(axes, values.shape, strict=False)
                        if x not in file.dimensions
                    }
                )
                stored = values.astype(np.int8) if values.dtype == bool else values
                file.create_variable(name, axes[: values.ndim], data=stored, fletcher32=True)

            file.attrs.update(about)
            for name, values in arrays.items():
                add(name, ("replicate", "parameter"), values)
            if scores.measures:
                add("measures", ("replicate", "measure"), measures)
            add("record", ("byte",), np.frombuffer(json.dumps(record).encode(), np.uint8))
        folder.mkdir(parents=True, exist_ok=True)
        first, last = scores.numbers[[0, -1]]
        write_whole(folder / f"{first:08d}-{last:08d}.nc", content.getvalue())

    def read(
        self, fingerprint: str, unnamed: Mapping[str, float]
    ) -> tuple[Scores, dict[str, object]]:
        """The scores and the attributes.

        Args:
            fingerprint: That of the scenario and the seed.
            unnamed: The parameters of a file that does not name its own, with their true values.
        """
        content = io.BytesIO(self.path.read_bytes())
        try:
            with h5netcdf.File(content, "r", decode_vlen_strings=True) as file:
                arrays = {name: x[:] for name, x in file.variables.items()}
                about = dict(file.attrs)
            if (
                arrays["replicate"].tolist() != list(self.replicates)
                or about["fingerprint"] != fingerprint
            ):
                raise ValueError
            return _scores(arrays, unnamed), about
        except (OSError, KeyError, ValueError, RuntimeError, TypeError):
            raise InputError(
                f"{self.path} is damaged, or belongs to another study. Run the study again to "
                "replace it"
            ) from None


def _scores(arrays: dict[str, np.ndarray], unnamed: Mapping[str, float]) -> Scores:
    count = len(arrays["replicate"])
    if unnamed and "record" not in arrays:
        record = {"parameters": list(unnamed), "measures": [], "reasons": [""] * count}
        arrays["truth"] = np.tile(list(unnamed.values()), (count, 1))
    else:
        record = json.loads(arrays["record"].tobytes())
    return Scores(
        numbers=arrays["replicate"],
        parameters=tuple(record["parameters"]),
        by_parameter={name: arrays[name] for name in BY_PARAMETER},
        flags={name: arrays[name].astype(bool) for name in FLAGS},
        measures={name: arrays["measures"][:, i] for i, name in enumerate(record["measures"])},
        reasons=np.array(record["reasons"], object),
    )


def uncovered(wanted: range, held: list[range]) -> list[range]:
    """The parts of `wanted` that lie outside the sorted ranges."""
    parts = []
    first = wanted.start
    for other in [*held, range(wanted.stop, wanted.stop)]:
        parts.append(range(first, min(other.start, wanted.stop)))
        first = max(first, other.stop)
    return [part for part in parts if part]
