import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib.search.index import Entry, SearchIndex, Selection
from toolcrib.search.ranking import Ranking
from toolcrib.search.words import MAX_TERM, Query, index_terms, query_terms, query_words, terms


def best(query, *texts):
    index = SearchIndex(0)
    index.put([Entry(place, index_terms(text)) for place, text in enumerate(texts)])
    ranking = Ranking(Selection([(index, index.select())]), Query(query_words(query)))
    return next((texts[place] for place in ranking.best(1, latest_first=False)), None)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("running", "She runs daily"),
        ("cafe", "Meet at the CAFÉ"),
        ("café", "Meet at the cafe\u0301"),
        ("strasse", "Hauptbahnhof, Straße 4"),
        ("lodz", "Born in Łódź"),
        ("istanbul", "İSTANBUL"),
        ("Ann", "Ann’s desk"),
        ("Brien", "Ask O'Brien"),
        ("don't", "Don’t deploy on Fridays"),
        ("NOT", "Do not disturb"),
        ("pol358", "See POL-358."),
        ("POL-358", "ＰＯＬ－３５８"),
        ("POL-358", "工单POL-358已关闭"),
        ("email", "Her e-mail"),
        ("東京", "来週は東京へ行きます"),
        ("猫", "我有一只猫叫小白"),
        ("コーヒー", "毎朝ｺｰﾋｰを飲む"),
        ("서울", "서울에서 삽니다"),
        ("กาแฟ", "ฉันชอบดื่มกาแฟตอนเช้า"),
        ("москва", "МОСКВА, Тверская"),
        ("αθηνα", "Ζει στην Αθήνα"),
        ("كتاب", "هذا كِتَاب جديد"),
        ("किताब", "यह किताब नई है"),
        ("🚀", "Shipped🚀"),
    ],
)
def test_a_word_is_found_however_it_is_written(query, text):
    assert best(query, "Unrelated filler", text) == text


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("среда", "Тренировки по средам"),
        ("новый", "Купил новую машину"),
        ("γάτα", "Έχει δύο γάτες"),
        ("كتاب", "قرأت الكتاب"),
        ("Haus", "Sie hat zwei Häuser in der Stadt"),
        ("Hunde", "Der Hund heißt Rex"),
        ("reunión", "Las reuniones son los martes"),
        ("cheval", "Il aime les chevaux"),
        ("talo", "Asumme isossa talossa"),
        ("kitap", "Kitapları çok seviyor"),
        ("hund", "Hon gillar hundarna"),
    ],
)
def test_a_word_is_found_in_another_form(query, text):
    assert best(query, "Unrelated filler", text) == text


def test_english_gets_no_other_languages_stems_and_the_very_word_comes_first():
    assert best("car", "She takes care of it") is None
    assert best("Ann", "Anna", "Ann") == "Ann"


SPELLINGS = ["12500", "12,500", "12 500", "12\u202f500", "12'500", "12.500", "$12,500.00", "١٢٥٠٠"]


@pytest.mark.parametrize("written", [*SPELLINGS, "12.500,00"])
def test_a_number_is_found_in_any_spelling(written):
    rivals = ["It cost 1250", "It cost 500", "It cost 125.00"]
    for query in SPELLINGS:
        if query not in ("12 500", "12.500") or written == query:  # these may be two numbers
            assert best(query, *rivals, f"It cost {written}") == f"It cost {written}", query


def test_a_decimal_is_not_the_number_without_its_point():
    assert best("1250", "It cost 12.50") is None
    assert best("12,5", "12 and 5", "It cost 12.50") == "It cost 12.50"
    assert best("125000", "It cost 1,25,000") == "It cost 1,25,000"


def test_vowel_signs_tell_indic_words_apart():
    assert best("काम", "कम", "किम") is None


def test_combining_marks_past_thirty_in_a_row_are_ignored():
    assert terms("\u0915" + "\u0941" * 8000) == terms("\u0915" + "\u0941" * 30)


def test_a_whole_identifier_outranks_its_parts():
    assert best("POL-358", "POL-12 358", "Closed POL-358 today") == "Closed POL-358 today"


def test_stop_words_count_only_when_nothing_else_is_asked():
    assert query_terms("What is the plan?") == ["plan"]
    assert query_terms("The Who") == ["the", "who"]
    assert query_terms('" * -') == []


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text(st.characters(codec=None)) | st.text(string.printable, max_size=200))
def test_terms_are_safe_for_any_index_and_cover_their_own_query(text):
    found = index_terms(text)
    for term in found:
        assert 0 < len(term) <= MAX_TERM
        assert term.split() == [term]
        assert not set(term) & set(string.punctuation + "\0")
        assert term.encode()
    assert set(query_terms(text)) <= set(terms(text))
