"""A variant owns its state, and a view is one file."""

import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import streamnb
from streamnb import AdaptiveNB, loads
from streamnb.consumers.pipeline.learner import Learner
from streamnb.errors import ModelFileError
from streamnb.kernels.adaptive import views
from streamnb.kernels.adaptive.variant import adaptive_variant
from streamnb.models.catalog import MODELS
from streamnb.support.spans import Span
from tests.kernels import toy_view
from tests.support.generated import messages, trained
from tests.support.mutations import drifting, opened, sealed
from tests.support.streams import feed

ASKED = [x for x, _ in messages(20, seed=9)]


class ToyNB(AdaptiveNB):
    _variant = adaptive_variant("toy", [*views.VIEWS, *toy_view.VIEWS])


@pytest.fixture
def with_toy(monkeypatch):
    """Open files as a release with the toy view would."""
    monkeypatch.setitem(MODELS, "adaptive", ToyNB)


def rows(count, seed):
    return [x | {"label": y} for x, y in messages(count, seed)]


def toy_weights(model):
    """Return the toy view's weight in each field that has trained it."""
    weights = model.snapshot().own["fields", "fields.blend"][:, -1]
    return weights["weight"][weights["squares"] > 0].tolist()


def test_shared_code_names_no_variant():
    package = Path(streamnb.__file__).parent
    shared = "runtime", "parsing", "tables", "scoring", "../engine", "../persistence"
    files = [path for folder in shared for path in (package / "kernels" / folder).glob("*.py")]
    named = [
        p.name for p in files if re.search("(?i)blend|surprise|bernoulli|adaptive", p.read_text())
    ]
    assert len(files) > 40
    assert named == ["model_file.py"]  # For the names in format 1.


def test_every_file_of_views_is_registered_and_every_view_has_its_own_name():
    assert sorted(views._MODULES) == [file.name for file in pkgutil.iter_modules(views.__path__)]
    assert len({view.name for view in views.VIEWS}) == len(views.VIEWS)


@pytest.mark.parametrize("classes", [3, 30])
def test_a_new_views_array_is_grown_aged_evicted_merged_and_saved(with_toy, classes):
    def new(seed):
        return trained(ToyNB(half_life=500, max_terms=3000), messages(3000, seed, classes=classes))

    model = new(0).merge(new(1)).copy()
    model.rename_classes({"c1": "c0"})
    snapshot = loads(model.to_bytes()).snapshot()
    assert model.engine.evicted
    np.testing.assert_allclose(snapshot.own["pairs", "terms.sightings"], snapshot.terms.counts)


@pytest.mark.parametrize("delay", [None, Span(70, False)])
def test_a_new_view_is_scored_and_tuned_and_resumes_exactly(with_toy, delay):
    whole, cut = Learner(ToyNB(), delay=delay), Learner(ToyNB(), delay=delay)
    stream = rows(600, 0)
    expected, predictions = feed(whole, stream)[0], []
    for first in range(0, len(stream), 100):
        predictions += feed(cut, stream[first : first + 100])[0]
        cut.model.engine = loads(cut.model.to_bytes()).engine
    (weight,) = toy_weights(whole.model)
    assert weight != 0.1
    assert predictions == expected != feed(Learner(AdaptiveNB(), delay=delay), stream)[0]


def test_a_model_saved_before_a_view_was_added_goes_on_with_it(monkeypatch):
    before = loads(drifting())
    monkeypatch.setitem(MODELS, "adaptive", ToyNB)
    after = loads(drifting())
    np.testing.assert_array_equal(after.predict_proba_many(ASKED), before.predict_proba_many(ASKED))
    assert not toy_weights(after)
    feed(Learner(after, delay=Span(5, False)), rows(200, 1))
    assert toy_weights(after)


def test_a_release_without_a_view_refuses_a_model_that_has_it():
    with pytest.raises(ModelFileError, match="views"):
        loads(trained(ToyNB(), messages(20)).to_bytes())


def test_a_new_views_array_is_held_to_its_bounds(with_toy):
    header, columns = opened(trained(ToyNB(), messages(20)).to_bytes())
    columns["terms.sightings"] = -columns["terms.sightings"]
    with pytest.raises(ModelFileError, match=r"terms\.sightings is out of range"):
        loads(sealed(header, columns))
