"""How a report names scenarios, and the commands that replay their replicates."""

import shlex
from collections.abc import Sequence
from pathlib import PureWindowsPath

from jaxhmm.files.toml import Level, level_text
from jaxhmm.study.design import Design
from jaxhmm.study.scenario import Scenario

_PATH = "truth.from"


def file_name(path: str) -> str:
    """A report is passed on, and a path says who made it and where. Either slash separates."""
    return PureWindowsPath(path).name


def function_name(label: str) -> str:
    """Without the digest of its code."""
    return label.rpartition(" ")[0] or label


class Labels:
    """The levels of a design as a report shows them.

    Attributes:
        varied: The factors that have more than one level.
    """

    def __init__(self, design: Design) -> None:
        self.varied = [name for name, levels in design.factors.items() if len(levels) > 1]
        paths = [str(x) for x in design.factors.get(_PATH, ())]
        names = list(map(file_name, paths))
        self._files = {
            path: name if names.count(name) == 1 else f"{name} ({place})"
            for place, (path, name) in enumerate(zip(paths, names, strict=True), 1)
        }

    def level(self, factor: str, level: Level) -> Level:
        return self._files[str(level)] if factor == _PATH else level

    def of(self, scenario: Scenario, factors: Sequence[str] | None = None) -> str:
        """Its levels of those factors: by default, of all that are `varied`."""
        return ", ".join(
            f"{name}={level_text(self.level(name, scenario.levels[name]))}"
            for name in (self.varied if factors is None else factors)
        )

    def without_paths(self, text: str) -> str:
        """For a text that `scenario.describe` made."""
        for path in sorted(self._files, key=len, reverse=True):
            text = text.replace(f"{_PATH}={path}", f"{_PATH}={self._files[path]}")
        return text

    def replay(self, scenario: Scenario, replicate: int) -> str:
        """A command for the study's folder, or Python where the command line cannot do it."""
        only = {name: scenario.levels[name] for name in self.varied}
        if _PATH in only and (shown := self.level(_PATH, only[_PATH])) != only[_PATH]:
            only[_PATH] = f"PATH OF {shown}"
        settings = scenario.settings
        has_functions = bool(settings.generator or settings.estimator or settings.measures)
        choices = [f"{name}={level_text(level)}" for name, level in only.items()]
        can_be_typed = all(x.isprintable() for x in choices) and not any(
            "=" in name or name != name.strip() for name in only
        )
        if has_functions or not can_be_typed:
            design = ", design=design" if has_functions else ""
            return f"jaxhmm.replay('.', {replicate}, only={only!r}{design})"
        options = [word for choice in choices for word in ("--only", choice)]
        return shlex.join(
            ["jaxhmm", "study", "replay", ".", "--replicate", str(replicate), *options]
        )
