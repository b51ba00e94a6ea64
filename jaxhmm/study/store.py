"""A study's folder: who may write to it, and which replicates it holds."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np

from jaxhmm.errors import InputError, listed
from jaxhmm.files.locks import has_locks
from jaxhmm.files.writing import scratch_files
from jaxhmm.study import manifest
from jaxhmm.study.batches import Batching
from jaxhmm.study.design import Design, Source, load_design
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import Scores
from jaxhmm.study.shards import Shard, uncovered
from jaxhmm.study.tables.columns import OUTPUTS
from jaxhmm.study.versions import unnamed_parameters

_LOG = logging.getLogger("jaxhmm")

_TOP_NAMES = "|".join(map(re.escape, (manifest.NAME, *OUTPUTS)))
_SHARD_NAMES = r"\d{8}-\d{8}\.nc"


def belongs_to_a_study(path: Path) -> bool:
    """Whether a study writes a file of this name in this place, now or when it goes on."""
    path = path.resolve()
    own = rf"{_TOP_NAMES}|(replicates|\.locks)(/.*)?"
    return any(
        re.fullmatch(own, path.relative_to(folder).as_posix(), re.IGNORECASE)
        for folder in path.parents
        if (folder / manifest.NAME).is_file()
    )


class Share(NamedTuple):
    """One of several parts of the work. Numbering them from 0 or from 1 comes to the same."""

    part: int = 0
    parts: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Share":
        try:
            index, count = map(int, (text or "0/1").split("/"))
        except ValueError:
            index = count = -1
        if count < 1 or not 0 <= index <= count:
            raise InputError(f"--shard takes I/N with I from 1 to N, such as 2/8, but got {text}")
        return cls(index % count, count)


class Store:
    """Runs with different shares of one division may write at the same time."""

    def __init__(self, folder: Path, design: Design, batchings: list[Batching]) -> None:
        self.folder = folder
        self.design = design
        self.batchings = batchings

    @classmethod
    def existing(cls, folder: Path, source: Source | None = None) -> "Store":
        """`source` is the study's design again, with the user's functions that it names."""
        design = manifest.stored_design(folder)
        if source is not None:
            functions = load_design(source, design.version).sources.functions
            design = load_design(
                dataclasses.replace(design, sources=design.sources._replace(functions=functions)),
                design.version,
            )
        return cls(folder, design, manifest.stored_batchings(folder, design) or [])

    @classmethod
    @contextlib.contextmanager
    def claimed(
        cls, folder: Path, design: Design, share: Share, batchings: list[Batching] | None = None
    ) -> Iterator["Store"]:
        """A new folder, or one that holds this same study, with `share` locked for this run."""
        manifest.stored_batchings(folder, design)
        locks = _Locks(folder)
        with contextlib.ExitStack() as run:
            with locks.holding("door"):
                running = locks.running()
                if any(other == share or other.parts != share.parts for other in running):
                    raise InputError(f"another run is using {folder}. Wait for it, or stop it")
                stored = manifest.stored_batchings(folder, design)
                store = cls(folder, design, stored or manifest.begin(folder, design, batchings))
                if not locks.work:
                    _LOG.warning(
                        "The file system of %s has no locks, so jaxhmm cannot tell whether another "
                        "run is using it. Runs that overlap only repeat each other's work.",
                        folder,
                    )
                elif not running:
                    store._clear_scratch()
                if not running:
                    store._check()
                run.enter_context(locks.holding(f"{share.part}-of-{share.parts}"))
            yield store

    @contextlib.contextmanager
    def summarising(self, scenarios: Iterable[Scenario] = (), count: int = 0) -> Iterator[bool]:
        """Keeps others from starting or summarising. Yields whether all runs have ended.

        Without locks, they count as ended once `count` replicates of the `scenarios` are stored.
        """
        locks = _Locks(self.folder)
        with locks.holding("door"):
            if locks.work:
                yield not locks.running()
            else:
                yield not any(self.owed(scenario, count, Share()) for scenario in scenarios)

    def _place(self, scenario: Scenario) -> Path:
        return self.folder / "replicates" / f"{scenario.index:04d}"

    def shards(self, scenario: Scenario) -> list[Shard]:
        return Shard.all_in(self._place(scenario))

    def stored(self, scenario: Scenario) -> list[range]:
        return [shard.replicates for shard in self.shards(scenario)]

    def fingerprint(self, scenario: Scenario) -> str:
        return manifest.fingerprint(scenario, self.design.seed)

    def owed(self, scenario: Scenario, count: int, share: Share) -> list[range]:
        """The share's pieces of the first `count` replicates that are not stored."""
        size = self.batchings[scenario.index].replicates
        pieces = []
        for gap in uncovered(range(count), self.stored(scenario)):
            for cell in range(gap.start // size, -(-gap.stop // size)):
                if self._batch_number(scenario, cell) % share.parts == share.part:
                    pieces.append(
                        range(max(cell * size, gap.start), min((cell + 1) * size, gap.stop))
                    )
        return pieces

    def _batch_number(self, scenario: Scenario, cell: int) -> int:
        """Pieces that share a batch go to one share, since half a batch costs as much as one."""
        batching = self.batchings[scenario.index]
        if batching.pieces == 1:
            return cell + scenario.index
        alike = [index for index, x in enumerate(self.batchings) if x == batching]
        return (cell * len(alike) + alike.index(scenario.index)) // batching.pieces + alike[0]

    def _clear_scratch(self) -> None:
        """Remove the unfinished files of a killed run. No other run may be in progress."""
        scratch = scratch_files(self.folder, _TOP_NAMES)
        for scenario in self.design.scenarios:
            scratch += scratch_files(self._place(scenario), _SHARD_NAMES)
        for path in scratch:
            path.unlink()

    def _check(self) -> None:
        """Set damaged shards aside, to be computed again, and tell of changed versions."""
        for scenario in self.design.scenarios:
            for shard in self.shards(scenario):
                # Without locks, another run may have set it aside just now.
                with contextlib.suppress(FileNotFoundError):
                    self._set_aside_if_damaged(scenario, shard)
        before = manifest.stored_environment(self.folder)
        now = manifest.environment()
        if changed := [
            f"{name} {before[name]}" for name in before if before[name] != now.get(name)
        ]:
            _LOG.warning(
                "This study began with %s. New replicates will not be identical to those of an "
                "unbroken run.",
                listed(changed),
            )

    def _set_aside_if_damaged(self, scenario: Scenario, shard: Shard) -> None:
        try:
            self.read_shard(scenario, shard)
        except InputError:
            kept = shard.path.replace(shard.path.with_suffix(".damaged"))
            _LOG.warning(
                "%s was damaged. It is now %s, and its replicates count as not run.",
                shard.path,
                kept.name,
            )

    def write(
        self, scenario: Scenario, scores: Scores, about: dict[str, object] | None = None
    ) -> None:
        """Of consecutive replicates. A folder of an earlier format keeps what it always kept."""
        if unnamed := unnamed_parameters(scenario.truth.model, self.design.version):
            scores = dataclasses.replace(scores.of_parameters(list(unnamed)), measures={})
        own = {"format_version": self.design.version, "fingerprint": self.fingerprint(scenario)}
        about = about or {**manifest.environment(), **own, "seed": str(self.design.seed)}
        Shard.write(self._place(scenario), scores, about)

    def read_shard(self, scenario: Scenario, shard: Shard) -> tuple[Scores, dict[str, object]]:
        unnamed = unnamed_parameters(scenario.truth.model, self.design.version)
        return shard.read(self.fingerprint(scenario), unnamed)

    def read(self, scenario: Scenario) -> Scores:
        """In the order of the replicates. One that two shards hold, after copying, counts once."""
        scores = Scores.joined([self.read_shard(scenario, x)[0] for x in self.shards(scenario)])
        return scores.of_replicates(np.unique(scores.numbers, return_index=True)[1])


class _Locks:
    """A study's locks. The system frees one when its process dies, so a killed run holds none."""

    def __init__(self, study: Path) -> None:
        self.folder = study / ".locks"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.work = has_locks(self.folder)

    def holding(self, name: str) -> contextlib.AbstractContextManager[object]:
        return filelock.FileLock(self.folder / name) if self.work else contextlib.nullcontext()

    def running(self) -> list[Share]:
        """The shares of the runs in progress, as far as locks can tell."""
        found = []
        for path in self.folder.iterdir() if self.work else []:
            if share := re.fullmatch(r"(\d+)-of-(\d+)", path.name):
                try:
                    with filelock.FileLock(path).acquire(blocking=False):
                        pass
                except filelock.Timeout:
                    found.append(Share(int(share[1]), int(share[2])))
        return found
