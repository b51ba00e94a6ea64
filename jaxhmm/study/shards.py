"""The netCDF files that hold a few replicates' scores each."""

import io
import re
from pathlib import Path
from typing import NamedTuple

import h5netcdf
import numpy as np

from jaxhmm.errors import InputError
from jaxhmm.files.writing import write_whole
from jaxhmm.study.scores import Scores


class Shard(NamedTuple):
    replicates: range
    path: Path

    @classmethod
    def all_in(cls, folder: Path) -> list["Shard"]:
        names = [(re.fullmatch(r"(\d{8})-(\d{8})", x.stem), x) for x in sorted(folder.glob("*.nc"))]
        return [cls(range(int(name[1]), int(name[2]) + 1), path) for name, path in names if name]

    @classmethod
    def write(
        cls, folder: Path, replicates: range, scores: Scores, about: dict[str, object]
    ) -> None:
        # Built in memory, because HDF5 does not recover from a full disk.
        content = io.BytesIO()
        axes = ("replicate", "parameter")
        with h5netcdf.File(content, "w") as file:
            file.dimensions = dict(zip(axes, scores.estimate.shape, strict=True))
            file.attrs.update(about)
            for name, values in {"replicate": np.array(replicates), **scores._asdict()}.items():
                stored = values.astype(np.int8) if values.dtype == bool else values
                file.create_variable(name, axes[: values.ndim], data=stored, fletcher32=True)
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / f"{replicates[0]:08d}-{replicates[-1]:08d}.nc", content.getvalue())

    def read(self, fingerprint: str) -> tuple[Scores, dict[str, object]]:
        """The scores and the attributes. `fingerprint` is that of the scenario and the seed."""
        content = io.BytesIO(self.path.read_bytes())
        try:
            with h5netcdf.File(content, "r", decode_vlen_strings=True) as file:
                found, *arrays = (file[name][:] for name in ("replicate", *Scores._fields))
                about = dict(file.attrs)
            if found.tolist() != list(self.replicates) or about["fingerprint"] != fingerprint:
                raise ValueError
        except (OSError, KeyError, ValueError, RuntimeError, TypeError):
            raise InputError(
                f"{self.path} is damaged, or belongs to another study. Run the study again to "
                "replace it"
            ) from None
        return Scores._make(x.astype(bool) if x.dtype == np.int8 else x for x in arrays), about


def uncovered(wanted: range, held: list[range]) -> list[range]:
    """The parts of `wanted` that lie outside the sorted ranges."""
    parts = []
    first = wanted.start
    for other in [*held, range(wanted.stop, wanted.stop)]:
        parts.append(range(first, min(other.start, wanted.stop)))
        first = max(first, other.stop)
    return [part for part in parts if part]
