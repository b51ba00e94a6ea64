"""`jaxhmm benchmark`."""

import os
import platform

import typer

_LINE = "| {:26} | {:>14} | {:>10} | {:>7} | {:>7} | {:6} |"


def benchmark() -> None:
    """Check and time the main jobs on this machine's device. It takes a minute or a few."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that every run times the compiling
    import jax

    from jaxhmm.benchmark.timing import batch_shape, rows
    from jaxhmm.study.manifest import environment

    about = environment() | {"devices": jax.local_device_count(), "cores": os.cpu_count()}
    about |= {"python": platform.python_version(), "system": platform.system()}
    print(", ".join(f"{name} {value}" for name, value in about.items()))
    print("Batches of {:,} sequences of {:,} steps, with 3 states.\n".format(*batch_shape()))
    print(_LINE.format("job", "steps a second", "first call", "error", "limit", "answer"))
    print("|---" * 6 + "|")
    verdicts = set()
    for row in rows():
        numbers = (f"{row.steps_a_second:.2e}", f"{row.first_call:.1f} s", f"{row.error:.1e}")
        print(_LINE.format(row.job, *numbers, f"{row.limit:g}", row.verdict), flush=True)
        verdicts.add(row.verdict)
    if verdicts != {"right"}:
        print("\nSome answers are wrong or vary, so do not rely on this device.")
        raise typer.Exit(1)
