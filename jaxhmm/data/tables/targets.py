"""From the user's name for a parameter, such as rt.sd, to the name of its array in a model."""

import dataclasses
from collections.abc import Sequence

from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.table import matches
from jaxhmm.errors import InputError, listed, suggestion

STAY_TARGETS = ("stays.mean", "stays.size")
MOVE_TARGETS = ("transition", *STAY_TARGETS)  # which act on the move into a step
CHAIN_TARGETS = (*MOVE_TARGETS, "initial")


def targets_of(outcomes: Sequence[Outcome], place: int) -> dict[str, str]:
    """The arrays of one of the outcomes, by their parameters' names and in their order."""
    owner = "emission" if len(outcomes) == 1 else f"emission.outcomes[{place}]"
    fields = dataclasses.fields(outcomes[place].kind)
    return {x.name: f"{owner}.{x.name}" for x in fields if "constraint" in x.metadata}


def outcome_of(target: str, outcomes: Sequence[Outcome]) -> int | None:
    """The place of the outcome that an array belongs to. None for the chain's own arrays."""
    owners = (i for i in range(len(outcomes)) if target in targets_of(outcomes, i).values())
    return next(owners, None)


def target_named(text: str, outcomes: Sequence[Outcome]) -> str:
    """The array that a name means, as Python reaches it in an `HMM`.

    Args:
        text: "transition", "initial", "stays.mean", "stays.size", OUTCOME.PARAMETER, or OUTCOME
            for its first parameter.
        outcomes: The model's.

    Returns:
        Such as "transition", "emission.mean" or "emission.outcomes[1].mean".
    """
    text = text.strip()
    names = [_tight(x.name) for x in outcomes]
    # Where the letter case tells them apart, an outcome may be called Initial.
    if text.lower() in ("stays", *STAY_TARGETS):
        if not matches("stays", names):
            return "stays.mean" if text.lower() == "stays" else text.lower()
    elif text in CHAIN_TARGETS or (text.lower() in CHAIN_TARGETS and text not in names):
        return text.lower()
    if text.lower() == "intensity" and not matches(text, names):
        return "transition"  # that array holds the intensities of a model in continuous time
    if found := matches(_tight(text), names):
        return next(iter(targets_of(outcomes, found[0]).values()))

    name, _, parameter = text.rpartition(".")
    if found := matches(_tight(name), names):
        outcome = outcomes[found[0]]
        own = targets_of(outcomes, found[0])
        if chosen := matches(parameter, list(own)):
            return list(own.values())[chosen[0]]
        raise InputError(
            f"{outcome.name} has no parameter {parameter!r}{suggestion(parameter, own)}. "
            f"It is {outcome.family or 'categorical'}, with: {listed(list(own))}"
        )
    full = [f"{x.name}.{own}" for i, x in enumerate(outcomes) for own in targets_of(outcomes, i)]
    hint = suggestion(text, [*CHAIN_TARGETS, *names, *full])
    raise InputError(
        f"{text[:60]!r} is not a part of the model{hint}. "
        f"The parts are: {listed(['transition', 'initial', *full], 30)}"
    )


def check_name_of_moves(text: str, outcomes: Sequence[Outcome], is_continuous: bool) -> None:
    """Refuse `transition` for a model in continuous time, and `intensity` for any other."""
    wanted = "intensity" if is_continuous else "transition"
    is_taken = bool(matches(wanted, [x.name for x in outcomes]))
    if (
        target_named(text, outcomes) == "transition"
        and text.strip().lower() != wanted
        and not is_taken
    ):
        raise InputError(
            f"{'with' if is_continuous else 'without'} --continuous, the moves are named {wanted}"
        )


def _tight(name: str) -> str:
    """An outcome of several columns is a+b, with or without spaces."""
    return "+".join(part.strip() for part in name.split("+"))
