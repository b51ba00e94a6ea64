"""A study's folder: who may write to it, and which replicates it holds."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from jaxhmm.errors import InputError, listed
from jaxhmm.study import manifest
from jaxhmm.study.batches import Batching
from jaxhmm.study.design import Design
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import Scores
from jaxhmm.study.shards import Shard, uncovered

_LOG = logging.getLogger("jaxhmm")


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
        self.folder, self.design, self.batchings = folder, design, batchings

    @classmethod
    def existing(cls, folder: Path) -> "Store":
        design = manifest.stored_design(folder)
        return cls(folder, design, manifest.stored_batchings(folder, design) or [])

    @classmethod
    @contextlib.contextmanager
    def claimed(
        cls, folder: Path, design: Design, share: Share, batchings: list[Batching] | None = None
    ) -> Iterator["Store"]:
        """A new folder, or one that holds this same study, with `share` locked for this run."""
        manifest.stored_batchings(folder, design)
        (folder / ".locks").mkdir(parents=True, exist_ok=True)
        own = filelock.FileLock(folder / ".locks" / f"{share.part}-of-{share.parts}")
        with _door(folder):
            for other in _running(folder):
                if other == share or other.parts != share.parts:
                    raise InputError(f"another run is using {folder}. Wait for it, or stop it")
            stored = manifest.stored_batchings(folder, design)
            store = cls(folder, design, stored or manifest.begin(folder, design, batchings))
            if not _running(folder):
                store._tidy()
            own.acquire()
        try:
            yield store
        finally:
            own.release()

    @contextlib.contextmanager
    def summarising(self) -> Iterator[bool]:
        """Keeps others from starting or summarising. Yields whether all runs have ended."""
        (self.folder / ".locks").mkdir(exist_ok=True)
        with _door(self.folder):
            yield not _running(self.folder)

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
        size, pieces = self.batchings[scenario.index].replicates, []
        for gap in uncovered(range(count), self.stored(scenario)):
            for cell in range(gap.start // size, -(-gap.stop // size)):
                if (cell + scenario.index) % share.parts == share.part:
                    pieces.append(
                        range(max(cell * size, gap.start), min((cell + 1) * size, gap.stop))
                    )
        return pieces

    def _tidy(self) -> None:
        """Clear what a killed run left, and set damaged shards aside, to be computed again."""
        for scratch in [
            *self.folder.glob(".*.partial"),
            *self.folder.glob("replicates/*/.*.partial"),
        ]:
            scratch.unlink()
        for scenario in self.design.scenarios:
            for shard in self.shards(scenario):
                try:
                    shard.read(self.fingerprint(scenario))
                except InputError:
                    kept = shard.path.replace(shard.path.with_suffix(".damaged"))
                    _LOG.warning(
                        "%s was damaged. It is now %s, and its replicates count as not run.",
                        shard.path,
                        kept.name,
                    )
        before, now = manifest.stored_environment(self.folder), manifest.environment()
        if changed := [
            f"{name} {before[name]}" for name in before if before[name] != now.get(name)
        ]:
            _LOG.warning(
                "This study began with %s. New replicates will not be identical to those of an "
                "unbroken run.",
                listed(changed),
            )

    def write(
        self,
        scenario: Scenario,
        replicates: range,
        scores: Scores,
        about: dict[str, object] | None = None,
    ) -> None:
        own = {"format_version": manifest.FORMAT_VERSION, "fingerprint": self.fingerprint(scenario)}
        about = about or {**manifest.environment(), **own, "seed": str(self.design.seed)}
        Shard.write(self._place(scenario), replicates, scores, about)

    def read(self, scenario: Scenario) -> Iterator[Scores]:
        """In the order of the replicates. One that two shards hold, after copying, counts once."""
        done, fingerprint = 0, self.fingerprint(scenario)
        for shard in self.shards(scenario):
            if shard.replicates.stop > done:
                repeated = max(done - shard.replicates.start, 0)
                yield Scores._make(x[repeated:] for x in shard.read(fingerprint)[0])
                done = shard.replicates.stop


def _door(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder / ".locks" / "door")


def _running(folder: Path) -> list[Share]:
    """The system frees a lock when its process dies, so a killed run holds none."""
    found = []
    for path in (folder / ".locks").glob("*-of-*"):
        try:
            with filelock.FileLock(path).acquire(blocking=False):
                pass
        except filelock.Timeout:
            found.append(Share(*map(int, path.name.split("-of-"))))
    return found
