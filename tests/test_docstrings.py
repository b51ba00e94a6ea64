"""Every public name documents its arguments, or its fields, in Google style."""

import dataclasses
import enum
import inspect
import re

import pytest

import jaxhmm as jh

PUBLIC = {name: getattr(jh, name) for name in jh.__all__}

# The methods with arguments that the manual offers.
METHODS = {
    "Comparison": "write",
    "Coordinates": "to_vector to_model log_jacobian",
    "Emission": "log_density sample statistics maximise default_prior weighted_log_density "
    "supports support bracket sample_like floors",
    "EmissionPrior": "draw mode log_density",
    "Fit": "decode score forecast residuals simulate plot save write",
    "Forecast": "log_density",
    "HMM": "replace",
    "MarkovChain": "log_probability stay_probability",
    "Sequences": "split",
}
for owner, methods in METHODS.items():
    for method in methods.split():
        PUBLIC[f"{owner}.{method}"] = getattr(PUBLIC[owner], method)


def documented(docstring):
    """The names of the entries under Args and Attributes. One entry may have several."""
    sections = re.findall(r"^(?:Args|Attributes):\n((?: .*\n?)+)", docstring, re.MULTILINE)
    entries = re.findall(r"^    ([\w*][\w*, ]*): \S", "".join(sections), re.MULTILINE)
    return {name.strip("* ") for entry in entries for name in entry.split(",")}


def declared(public):
    """The names of a function's parameters, or of a class's fields and parameters."""
    if not inspect.isclass(public):
        return set(inspect.signature(public).parameters) - {"self"}
    if issubclass(public, enum.Enum):
        return set(public.__members__)
    if dataclasses.is_dataclass(public):
        fields = {field.name for field in dataclasses.fields(public)}
        return fields | declared(public.__init__)
    return set(getattr(public, "_fields", ()))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_names_every_parameter_and_field(name):
    public = PUBLIC[name]
    assert public.__doc__
    assert declared(public) - documented(inspect.getdoc(public)) == set()


@pytest.mark.parametrize("name", [name for name, x in PUBLIC.items() if not inspect.isclass(x)])
def test_a_function_documents_its_result_and_no_other_parameters(name):
    function = PUBLIC[name]
    docstring = inspect.getdoc(function)
    assert documented(docstring) <= declared(function)
    if inspect.signature(function).return_annotation is not None:
        assert "\nReturns:\n" in docstring
