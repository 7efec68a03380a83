import math

import pytest
from pytest import approx

from streamnb import MixedNB, MultinomialNB
from tests.support.generated import ALL_MODELS, suited, trained


@pytest.mark.parametrize("model", ALL_MODELS)
@pytest.mark.parametrize("settings", [{}, {"half_life": 50, "prior": {"c0": 0.6}}])
def test_contributions_add_up_to_the_log_odds(model, settings):
    pairs = suited(model, 220)
    model = trained(model(**settings), pairs[:200])
    for x, _ in pairs[200:]:
        answer, explanation = model.predict_proba_one(x), model.explain_one(x)
        best, rival = sorted(answer, key=answer.get, reverse=True)[:2]
        assert (explanation.prediction, explanation.runner_up) == (best, rival)
        assert explanation.log_odds == approx(math.log(answer[best] / answer[rival]), abs=1e-9)
        assert sum(explanation.contributions.values()) == approx(explanation.log_odds)
        assert sum(explanation.shortened(2).values()) == approx(explanation.log_odds)


def test_an_explanation_names_terms_and_fields():
    model = MixedNB()
    for amount in 1, 2:
        model.learn_one({"subject": "退款 now", "vip": True, "amount": amount}, "billing")
        model.learn_one({"subject": "it crashed", "vip": False, "amount": amount * 3}, "bug")
    explanation = model.explain_one({"subject": "退 unseen", "vip": True, "amount": 1.5})
    assert set(explanation.contributions) == {"subject: 退", "vip = true", "amount = 1.5"}
    assert str(explanation).startswith("'billing' rather than 'bug'")


def test_printing_escapes_control_characters():
    model = trained(MultinomialNB(), [({"\x1b[2J": 1}, "a"), ({"x": 1}, "b")])
    assert "\x1b" not in str(model.explain_one({"\x1b[2J": 1}))


def test_too_few_classes_to_explain():
    assert str(MultinomialNB().explain_one("x")) == "The model has learned no class."
    assert "only 'a'" in str(trained(MultinomialNB(), [("x", "a")]).explain_one("x"))


def test_strongest_terms_are_telling_not_merely_common():
    pairs = [("the refund the", "billing"), ("the crash the", "bug")] * 20 + [("once", "bug")]
    strongest = trained(MultinomialNB(), pairs).strongest_terms(1)
    assert {label: terms[0][0] for label, terms in strongest.items()} == {
        "billing": "refund",
        "bug": "crash",
    }
