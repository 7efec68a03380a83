import collections
import itertools
import math
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from streamnb import AdaptiveNB, MixedNB, MultinomialNB, load, loads
from streamnb.errors import ModelFileError, SettingsError
from streamnb.text.folding import HAN_RANGES, fold
from tests.support.generated import suited, trained
from tests.support.streams import holdings, terms_of


def terms(text, **settings):
    return terms_of(MultinomialNB, text, **settings)


def words(text, **settings):
    return list(terms(text, tokenizer="jieba", **settings))


def reference_words(text):
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    spaced = ""
    for c in text:
        if any(first <= ord(c) <= last for first, last in HAN_RANGES):
            spaced += f" {c} "
        else:
            in_word = unicodedata.category(c)[0] in "LMN" or c == "_"
            spaced += c if in_word and not "\ufe00" <= c <= "\ufe0f" else " "
    return spaced.split()


@given(
    st.lists(st.text(max_size=3) | st.sampled_from("aB _\x01\u0301好ßǅ①ｶﾞ한\u1161…é"), max_size=8)
)
def test_the_unicode_tokenizer_follows_its_definition(pieces):
    text = " ".join(map("".join, zip(pieces, pieces[1:] + pieces[:1], strict=True)))
    for _ in range(2):  # The second time, the kernel knows the characters.
        assert terms(text) == collections.Counter(reference_words(text))


@pytest.mark.parametrize(
    "text", ["so… ‼ ok‥", "❤\ufe0f a\ufe0fb e\ufe0f\u0301", "一鿿䷀ 㐀a好，ｂ"]
)
def test_the_kernel_folds_punctuation_as_python_does(text):
    assert terms_of(AdaptiveNB, {"text": text}) == terms_of(AdaptiveNB, {"text": fold(text)})


def test_words_in_any_script():
    found = terms("ＶＩＰ客户 Café CAFE\u0301 Straße ПРИВЕТ हिन्दी, a_b 3.5!")
    assert list(found) == ["vip", "客", "户", "café", "strasse", "привет", "हिन्दी", "a_b", "3", "5"]


def test_overlong_words_stay_distinct_and_small():
    found = terms(f"{'é' * 5000}a {'é' * 5000}b {'é' * 5000}a")
    assert sorted(found.values()) == [1, 2]
    assert max(len(term.encode()) for term in found) <= 128


def test_short_strings_stay_whole_in_mixed_models():
    assert terms_of(MixedNB, {"grade": ["A+", "A-", "a b"]}) == {"a+": 1, "a-": 1, "a": 1, "b": 1}
    assert terms_of(MixedNB, {"grade": "A+"}, text="grade") == {"a": 1}


def test_jieba_segments_and_keeps_single_characters():
    assert words("快递三天没到，我要退款 好") == ["快递", "三天", "没", "到", "我要", "退款", "好"]


def test_latin_inside_chinese_stays_whole():
    assert words("我是ＶＩＰ在café喝咖啡") == ["我", "是", "vip", "在", "café", "喝咖啡"]


def test_user_words_are_one_term_each():
    user_dict = ["云盘 Pro", "A/B测试 5 n", "安娜·李 nr", "蓝鲸快送", "C++", "c++ builder"]
    found = words(
        "买了云盘 PRO做A/B测试，安娜·李用蓝鲸快送 c++ c++ builder abc++ 云盘 promo",
        user_dict=user_dict,
    )
    assert {
        "云盘 pro",
        "a/b测试",
        "安娜·李",
        "蓝鲸快送",
        "c++",
        "c++ builder",
        "abc",
        "promo",
    } <= set(found)


@pytest.mark.parametrize(
    "saved",
    [
        "蓝鲸快送 900 nz\n云盘 Pro\n",
        "\ufeff蓝鲸快送 900 nz\r\n\r\n云盘 Pro\r\n",
        "蓝鲸快送 nz 900\n云盘 Pro",
        "  蓝鲸快送\t９００\u3000nz \r云盘 Pro",
    ],
)
def test_a_dictionary_as_people_save_it(saved, tmp_path):
    (tmp_path / "d.txt").write_bytes(saved.encode())
    model = MultinomialNB(tokenizer="jieba", user_dict=tmp_path / "d.txt")
    assert model.user_dict == (("蓝鲸快送", 900, "nz"), ("云盘 pro", None, None))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("蓝鲸 -5 n".encode(), "whole number"),
        ("蓝鲸 1.5".encode(), "whole number"),
        ("蓝鲸,900,nz".encode(), "with spaces"),
        ("蓝鲸 9o0 nz".encode(), "whole number"),
        ("蓝鲸 900 nz extra".encode(), "after the tag"),
        ("蓝鲸".encode("gb18030"), "not UTF-8"),
    ],
)
def test_a_bad_dictionary_line_is_named(line, cause, tmp_path):
    (tmp_path / "d.txt").write_bytes(b"fine 3\n" + line)
    with pytest.raises(SettingsError, match=rf"d\.txt, line 2: .*{cause}"):
        MultinomialNB(tokenizer="jieba", user_dict=tmp_path / "d.txt")


def test_tag_filters_honour_the_users_tags_and_pass_other_scripts():
    text = "科比和NBA球员的比赛"
    assert words(text, keep_pos="n,v", user_dict=["科比 nr"]) == ["科比", "nba", "球员", "比赛"]
    assert words(text, drop_pos="c, u") == ["科比", "nba", "球员", "比赛"]
    assert words("的，的。NBA", keep_pos="n", user_dict=["a/b"]) == ["nba"]


def test_dictionaries_do_not_leak_between_models():
    assert "蓝鲸快送" in words("蓝鲸快送到了", user_dict=["蓝鲸快送"])
    assert "蓝鲸快送" not in words("蓝鲸快送到了")
    assert "蓝鲸快送" not in words("蓝鲸快送到了", user_dict=["送到了"])


@pytest.mark.parametrize("tokenizer", ["unicode", "jieba", str.split])
def test_surrogates_and_control_characters_do_not_crash(tokenizer):
    assert "ok" in terms("快递\ud83d \x01 \x02 \x00 ok", tokenizer=tokenizer)


@given(st.lists(st.text("快递退款好的 aB/+\n\x01\x02，", max_size=8), min_size=1, max_size=6))
def test_segmenting_a_batch_equals_segmenting_each(texts):
    settings = {"tokenizer": "jieba", "user_dict": ["a/b", "好的+"], "drop_pos": "u"}
    singly = MultinomialNB(**settings)
    for text in texts:
        singly.learn_one(text, "y")
    assert holdings(singly) == holdings(
        trained(MultinomialNB(**settings), [(t, "y") for t in texts])
    )


def test_stop_words_go_before_runs_are_made(tmp_path):
    (tmp_path / "s.txt").write_bytes("\ufeffThe\r\n of \r\n".encode())
    found = terms("the Bank of England", stop_words=tmp_path / "s.txt", ngrams=2)
    assert list(found) == ["bank", "england", "bank england"]


def test_ngrams():
    assert list(terms("a b, c", ngrams=3)) == ["a", "b", "c", "a b", "b c", "a b c"]


def test_a_combination_has_no_order():
    expected = {"a", "b", "c", "a & b", "b & c", "a & c", "a & b & c"}
    for order in itertools.permutations("ABC"):
        assert terms(" ".join(order), combine=3) == dict.fromkeys(expected, 1)


@given(st.lists(st.sampled_from(["a", "ab", "b", "c", "好"]), max_size=12), st.integers(3, 6))
def test_combinations_stay_within_their_window(tokens, window):
    expected = {
        " & ".join(sorted(set(chosen)))
        for start in range(len(tokens))
        for size in (1, 2, 3)
        for chosen in itertools.combinations(tokens[start : start + window], size)
    }
    assert set(terms(" ".join(tokens), combine=3, combine_window=window)) == expected


def test_text_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="bytes of text"):
        MultinomialNB(combine=3).learn_one("word " * 1_000_000, "y")


def test_binary_weighting():
    assert terms("a a b", weighting="binary") == {"a": 1, "b": 1}


def test_tfidf_uses_earlier_messages_only_and_merges():
    first = trained(MultinomialNB(weighting="tfidf"), [("a a b", "x")])
    assert holdings(first)["text", 1, "a", "x", ""] == 2
    first.merge(trained(MultinomialNB(weighting="tfidf"), [("a", "x")]))
    first.learn_one("a b b c", "y")
    counts = [holdings(first)["text", 1, term, "y", ""] for term in "abc"]
    assert counts == approx([1, 2 * (math.log(3 / 2) + 1), math.log(3) + 1])


def test_word_lists_travel_inside_the_model_file(tmp_path):
    (tmp_path / "d.txt").write_text("蓝鲸快送 nz", encoding="utf-8")
    settings = {"user_dict": tmp_path / "d.txt", "stop_words": ["快递"], "keep_pos": "n"}
    model = MultinomialNB(tokenizer="jieba", combine=2, **settings)
    data = model.to_bytes()
    (tmp_path / "d.txt").unlink()
    pairs = [("蓝鲸快送的快递员和快递", "y")]
    assert holdings(trained(loads(data), pairs)) == holdings(trained(model.clone(), pairs))


def test_a_tokenizer_of_your_own(tmp_path):
    def on_bars(text):
        return text.split("|")

    model = trained(MultinomialNB(tokenizer=on_bars), [("New York|A+", "x"), ("a+", "y")])
    assert model.n_terms == 3
    model.save(tmp_path / "m.snb")
    with pytest.raises(ModelFileError, match=r"needs its own tokenizer, 'on_bars'"):
        load(tmp_path / "m.snb")
    assert load(tmp_path / "m.snb", tokenizer=on_bars).predict_one("New York") == "x"
    with pytest.raises(TypeError, match="list of strings"):
        MultinomialNB(tokenizer=str.lower).learn_one("Oops", "y")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"keep_pos": "n"}, "needs the jieba"),
        ({"tokenizer": "spacy"}, "tokenizer is"),
        ({"combine": 5, "combine_window": 50}, "lower one of them"),
        ({"ngrams": 0}, "ngrams must be"),
    ],
)
def test_bad_text_settings(settings, cause):
    with pytest.raises(SettingsError, match=re.escape(cause)):
        MultinomialNB(**settings)


def test_options_work_together_at_length():
    text = " ".join(x["text"] for x, _ in suited(MultinomialNB, 3000))
    found = terms(text, ngrams=2, combine=2, weighting="binary")
    assert {term for term in found if " " not in term} == set(text.split())
