import contextlib
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livekit_vibeasr.core.search import TOKENIZER, index_text, query_terms


def finds(query, text):
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute(f'CREATE VIRTUAL TABLE t USING fts5(words, tokenize="{TOKENIZER}")')
        db.execute("INSERT INTO t VALUES (?)", [index_text(text)])
        terms = " AND ".join(query_terms(query))
        return bool(terms and db.execute("SELECT 1 FROM t WHERE t MATCH ?", [terms]).fetchone())


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("hiring", "We hired two people."),
        ("Ben's budgets", "The BUDGET is with Ben."),
        ("Rechnungen", "Die Rechnung ist offen."),
        ("Rechnung", "Zwei Rechnungen sind offen."),
        ("reunion", "Les réunions de l'équipe."),
        ("equipe", "Les réunions de l'équipe."),
        ("lodz soren", "Søren is in Łódź."),
        ("бюджету", "Размер бюджета известен."),
        ("预算 QA", "我们的QA预算是四万元。"),
        ("予算", "来年の予算について。"),
        ("예산은", "예산이 부족합니다."),
        ("1.5", "It costs 1.5 million."),
    ],
)
def test_a_word_is_found_in_its_other_forms(query, text):
    assert finds(query, text)


@pytest.mark.parametrize(
    ("query", "text"),
    [("预算", "我预计他会算错。"), ("art", "The article."), ("cat OR dog", "A dog.")],
)
def test_other_words_are_not_found(query, text):
    assert not finds(query, text)


@given(st.text("\"'*^:()-+{}, \0aNOT预한"))
def test_any_query_is_only_words(query):
    assert not finds(query, "zebra")
