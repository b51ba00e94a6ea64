"""A study's progress, with the time that remains."""

import sys

from rich import progress as bars
from rich.console import Console


class ProgressBar:
    """A bar in a terminal, and a line for each tenth of the work in a log."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self.display = bars.Progress(
            "Sampling",
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            "elapsed,",
            bars.TimeRemainingColumn(),
            "remaining",
            console=console,
            transient=True,
            disable=not console.is_terminal,
            speed_estimate_period=600,
        )
        self.task = self.display.add_task("", total=None)
        self.tenths = 0

    def update(self, done: int, total: int) -> None:
        self.display.update(self.task, completed=done, total=total)
        remaining = self.display.tasks[0].time_remaining
        if self.display.disable and remaining and 10 * done // total > self.tenths:
            self.tenths = 10 * done // total
            print(f"{done / total:.0%} done, about {remaining:.0f} s remaining", file=sys.stderr)
