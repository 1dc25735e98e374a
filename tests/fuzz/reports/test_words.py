"""Whatever the engine can conclude, the reports have words for it."""

import dataclasses
import string
import typing

import pytest

from hypothesis_onnx.analysis import Reason
from hypothesis_onnx.inputs.space import UnusualInput
from shapefuzz.checks import KINDS, cached_steps
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.core.warning_reasons import Because, WarningReason, for_unusual_input
from shapefuzz.reports.checks import reason_text
from shapefuzz.reports.envelopes import BLIND_SPOTS
from shapefuzz.reports.symptoms import WORDINGS
from shapefuzz.reports.warning_reasons import warning_text

FACTS = ("first", "second", "third", "fourth")


def descendants(base):
    return [found for child in base.__subclasses__() for found in (child, *descendants(child))]


# A class that others build on may have no words of its own.
SYMPTOMS = [
    each for each in descendants(Symptom) if each.__module__.startswith("shapefuzz.") and not each.__subclasses__()
]


def test_every_kind_has_words():
    assert set(KINDS) == set(WORDINGS)
    assert cached_steps.StepDiffers in SYMPTOMS


@pytest.mark.parametrize("symptom", SYMPTOMS, ids=lambda each: f"{each.__module__}.{each.__name__}")
def test_every_symptom_has_words_that_ask_only_for_its_own_fields(symptom):
    fields = {field.name: field.default for field in dataclasses.fields(symptom)}
    kinds = [fields["kind"]] if isinstance(fields["kind"], str) else KINDS
    wordings = [WORDINGS[kind] for kind in kinds if symptom.__name__ in WORDINGS[kind].symptoms]
    assert wordings
    for wording in wordings:
        for template in (wording.headline, wording.symptoms[symptom.__name__]):
            asked = {name.partition(".")[0] for _, name, _, _ in string.Formatter().parse(template) if name}
            assert asked <= fields.keys()


@pytest.mark.parametrize("reason", SkipReason)
def test_every_reason_to_skip_a_check_has_words(reason):
    assert " " in reason_text(NotChecked(reason, FACTS))


@pytest.mark.parametrize("because", [each for each in Because if each is not Because.UNUSUAL_INPUT])
def test_every_reason_for_a_warning_has_words(because):
    assert " " in warning_text(WarningReason(because, FACTS[:2]))


@pytest.mark.parametrize("kind", typing.get_args(typing.get_type_hints(UnusualInput)["kind"]))
def test_every_unusual_input_has_words(kind):
    assert " " in warning_text(for_unusual_input(UnusualInput(kind, "x", "zeros")))


def test_every_reason_for_an_unproved_formula_has_words():
    assert set(BLIND_SPOTS) == set(Reason)
