"""The designs that ship with the package."""

from importlib import resources

from jaxhmm.errors import InputError

_FOLDER = resources.files("jaxhmm.study") / "designs"


def builtin_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _FOLDER.iterdir())


def builtin_text(name: str) -> str:
    if name not in builtin_names():
        raise InputError(
            f"{name} is neither a saved fit nor a built-in design. The designs are: "
            + ", ".join(builtin_names())
        )
    return (_FOLDER / f"{name}.toml").read_text(encoding="utf-8")
