"""The `jaxhmm` command. JAX is imported only by the commands that need it."""

import gc
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import platformdirs
import typer

from jaxhmm.cli import benchmark_command, fit_command, plan_command, saved_fit_commands
from jaxhmm.cli.options import NoRepeats, SeveralValues
from jaxhmm.cli.study_commands import study
from jaxhmm.errors import InputError
from jaxhmm.files import cache
from jaxhmm.files.streams import print_safely
from jaxhmm.study.memory import BatchTooLargeError, is_out_of_memory

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command(cls=SeveralValues, no_args_is_help=True, epilog=fit_command.EXAMPLES)(fit_command.fit)
for _command in (
    saved_fit_commands.decode,
    saved_fit_commands.score,
    saved_fit_commands.forecast,
    saved_fit_commands.predict,
    saved_fit_commands.compare,
    saved_fit_commands.simulate,
    plan_command.plan,
):
    app.command(cls=NoRepeats, no_args_is_help=True)(_command)
app.command()(benchmark_command.benchmark)
app.add_typer(study, name="study")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxhmm {version('jaxhmm')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Hidden Markov models in JAX."""


def _keep_compiled_programs() -> None:
    """Turn on JAX's compilation cache, unless the user's environment says otherwise."""
    cache.use_cache(platformdirs.user_cache_path("jaxhmm") / "compiled")
    cache.remove_damaged_entries_when_met()


def main() -> None:
    print_safely()
    _keep_compiled_programs()
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # so that it compiles sooner
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its matrices are small
    gc.set_threshold(100_000)  # importing and tracing make many objects, and little garbage
    try:
        app()
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BatchTooLargeError as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        sys.exit("Error: there is not enough memory for this. Use less data, or fewer draws")
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            # A compiled call cannot be interrupted, and a normal exit would wait for its thread.
            os._exit(stop.code)
        gc.freeze()  # or the exit spends a second collecting
        raise
