"""What the package exports."""

import doctest
import inspect
import re

import pytest

import streamnb
from streamnb.consumers import Daemon
from streamnb.errors import LimitError, ModelFileError, SettingsError
from streamnb.evaluation.explanation import Explanation
from streamnb.models import MODEL_CLASSES
from streamnb.models.catalog import MODELS

EXPORTED = [getattr(streamnb, name) for name in streamnb.__all__]
PUBLIC = [*filter(inspect.isclass, EXPORTED), Explanation, Daemon]
PUBLIC += LimitError, ModelFileError, SettingsError


@pytest.mark.parametrize("public", PUBLIC)
def test_each_has_an_example_that_runs(public):
    names = dict(vars(inspect.getmodule(public)))
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, public.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


def test_every_listed_model_has_its_name_and_is_known_to_type_checkers():
    assert [model.name for model in MODELS.values()] == list(MODEL_CLASSES)
    typed = re.findall(r"import (\w+) as \1", inspect.getsource(streamnb))
    assert sorted(typed) == sorted(MODEL_CLASSES.values())
