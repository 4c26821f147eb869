"""Ranking lists of texts, and cutting long ones."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.search import ranking, texts
from toolcrib.search.models import Models
from toolcrib.search.passages import split


def test_an_equal_list_is_indexed_once_until_others_push_it_out(tmp_path, monkeypatch):
    indexed, index_terms = [], ranking.index_terms
    monkeypatch.setattr(ranking, "index_terms", lambda t: indexed.append(t) or index_terms(t))
    monkeypatch.setattr(texts, "KEPT_LISTS", 2)
    (tmp_path / "settings").write_text('{"tool_config": {"memory": {"embedding_model": null}}}')
    search = texts.TextSearch(Models(Home(tmp_path), SettingsFile(tmp_path / "settings")))
    lists = [["fox", "hen"], ["hen"], ["fox", "hen"], [], ["hen"]]
    with asyncio.Runner() as runner:
        found = [runner.run(search.rank("hens", each, 5)).items for each in lists]
    assert found == [[1], [0], [1], [], [0]]
    assert indexed == ["fox", "hen", "hen", "hen"]


@given(st.text(st.characters(codec=None) | st.sampled_from(". \n。")), st.integers(4, 40))
def test_passages_fit_and_lose_only_white_space(text, size):
    parts = split(text, size)
    assert all(len(part.encode(errors="replace")) <= size for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())
