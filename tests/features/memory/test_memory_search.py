"""Search by meaning, with real models in a real server."""

import json
import signal
import socket
from pathlib import Path

import pytest
from sqlalchemy import func, select

from tests.features.memory.test_users import User
from tests.harness import Site, eventually, in_parallel, need
from tests.models import E5, MINILM_ONNX, MULTILINGUAL, RERANKER, prepared, using
from toolcrib.db.tables import vectors

pytestmark = pytest.mark.slow

DOG, CAR, TEA = "The dog is named Rex.", "She drives a blue Volvo.", "Prefers tea to coffee."
NOTES = [DOG, "Deploys happen on Tuesdays.", CAR, "The invoice is overdue.", TEA]
PATIENCE = 180


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory, new_database):
    site = Site(tmp_path_factory.mktemp("home"), new_database(), using(E5)).start("--workers", 2)
    yield site
    site.stop()


def search(agent, query, retrieval="hybrid", **more):
    """The first reply that was found this way: each worker loads the model on its own."""

    def attempt():
        found = agent.ok("memory.search", query=query, **more)
        return found["retrieval"] == retrieval and found

    return eventually(attempt, PATIENCE)["memories"]


def texts(agent, query, **more):
    return [memory["text"] for memory in search(agent, query, **more)]


def stocked(site, notes=NOTES, **profile):
    agent = site.agent(**profile)
    agent.ids = [each["id"] for each in agent.ok("memory.bulk_add", memories=notes)["stored"]]
    return agent


def column(site, query):
    with site.database() as db:
        return db.scalars(query).all()


def test_a_note_is_found_by_meaning_alone(hybrid):
    agent = stocked(hybrid)
    assert texts(agent, "what pet do they have")[0] == DOG
    found = search(agent, "vehicle", limit=3)
    assert [memory["text"] for memory in found][:1] == [CAR]
    assert 1 >= found[0]["score"] > found[1]["score"] >= found[2]["score"] >= 0


def test_a_new_note_is_found_at_once(hybrid):
    agent = stocked(hybrid)
    search(agent, "pet")
    agent.ok("memory.bulk_add", memories=["The zeppelin leaves at noon."])
    assert "zeppelin" in agent.ok("memory.search", query="zeppelin")["memories"][0]["text"]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("POL-358", "Lunch is moved, see POL-358"),
        ("what is the status of ticket POL-358?", "Lunch is moved, see POL-358"),
        ("กาแฟ", "ฉันชอบดื่มกาแฟตอนเช้า"),
        ("東京", "来週は東京へ行きます"),
        ("Москва", "Мой брат живёт в городе Москва"),
    ],
)
def test_identifiers_and_other_scripts_come_first(hybrid, query, wanted):
    rivals = [f"The status of ticket POL-{n} is open" for n in (357, 359, 385, 3580)]
    agent = stocked(hybrid, [*rivals, wanted, "วันนี้ฝนตก", "京都は雨です", "Мост", *NOTES])
    assert texts(agent, query)[0] == wanted


def test_a_word_beyond_what_the_model_reads_is_found(hybrid):
    long = "The minutes were read and approved. " * 200 + "Feed the puppy."
    assert texts(stocked(hybrid, [long, *NOTES]), "puppy")[0] == long


@pytest.mark.parametrize("query", ['"', "?", "\0"])
def test_a_query_without_words_finds_nothing(hybrid, query):
    assert search(stocked(hybrid), query) == []


def test_changes_show_in_every_workers_next_search(hybrid):
    agent = stocked(hybrid)
    in_parallel(lambda _: search(agent, "pet"), 16)
    agent.ok("memory.update", memory_id=agent.ids[0], text="The boiler was serviced.")
    agent.ok("memory.delete", memory_id=agent.ids[2])
    for found in in_parallel(lambda _: agent.ok("memory.search", query="boiler Volvo Rex"), 16):
        shown = [memory["text"] for memory in found["memories"]]
        assert shown[0] == "The boiler was serviced."
        assert not {DOG, CAR} & set(shown)
    assert texts(agent, "heating maintenance")[0] == "The boiler was serviced."


def test_filters_apply_before_ranking(hybrid):
    dogs = [f"Dog number {n} barks." for n in range(15)]
    labelled = [{"text": CAR, "tags": ["Garage"]}, {"text": TEA, "category": "preference"}]
    agent = stocked(hybrid, dogs + labelled)
    assert texts(agent, "dog", tags=["garage", "attic"], limit=1) == [CAR]
    assert texts(agent, "dog", category="preference", limit=1) == [TEA]
    assert texts(agent, "dog", category="preference", tags=["garage"]) == []
    agent.ok("memory.update", memory_id=agent.ids[-1], tags=["garage"])
    assert texts(agent, "dog", category="preference", tags=["garage"]) == [TEA]


def test_other_scopes_are_neither_found_nor_named_as_similar(hybrid):
    owner, stranger = stocked(hybrid), hybrid.agent()
    search(owner, "pet")
    assert search(stranger, DOG) == []
    assert "similar" not in stranger.ok("memory.add", text=DOG)


def test_a_paraphrase_is_stored_and_its_twin_named(new_site):
    agent = stocked(new_site(settings=using(E5)).start(), ["Ann lives in Berlin.", *NOTES])
    search(agent, "Ann")
    reply = agent.ok("memory.add", text="Ann's home is in Berlin.")
    assert reply["status"] == "stored"
    assert [each["id"] for each in reply["similar"]] == agent.ids[:1]
    assert "similar" not in agent.ok("memory.add", text="Ann works in Paris.")
    agent.change(memory={"similarity_threshold": 0.99})
    assert "similar" not in agent.ok("memory.add", text="Ann resides in Berlin.")


def test_meaning_past_the_models_window_is_found(hybrid):
    items = (f"Item {n}: the committee approved the budget for room {n}." for n in range(65))
    minutes = " ".join(items) + " Finally, Dana cannot eat shellfish."
    rivals = ["Bob has hay fever.", "Lunch is at the harbour.", "The doctor calls on Monday."]
    assert texts(stocked(hybrid, [minutes, *rivals, *NOTES]), "seafood allergy")[0] == minutes


def test_a_changed_fact_comes_first_by_meaning_too(hybrid):
    old = ["I live in Oslo.", "Ann prefers tea in the morning.", "My brother lives in Tromsø."]
    new = ["I moved from Oslo to Bergen.", "Ann switched to coffee."]
    agent = stocked(hybrid, [*old, *NOTES[:4], *new])
    assert texts(agent, "Where do I live?")[:2] == [new[0], old[0]]
    assert texts(agent, "What does Ann drink?", limit=1) == [new[1]]
    assert texts(agent, "Where did I live before?")[0] == old[0]


def test_spans_and_expiry_apply_before_ranking(hybrid):
    agent = stocked(hybrid, [{"text": DOG, "expires_at": "2020-01-01"}, "The cat is named Tom."])
    since = agent.ok("memory.recall")["memories"][0]["created_at"]
    assert texts(agent, "dog", limit=1) == ["The cat is named Tom."]
    agent.ok("memory.add", text=CAR)
    assert texts(agent, "Volvo", until=since, limit=1) == ["The cat is named Tom."]


def test_no_score_or_similar_note_depends_on_another_user(hybrid):
    support = hybrid.agent(per_user=True)
    ann, bob = User(support, "ann"), User(support, "bob")
    ann.ok("memory.bulk_add", memories=NOTES)
    before = search(ann, "blue dog")
    assert "similar" not in bob.ok("memory.add", text=DOG)
    bob.ok("memory.bulk_add", memories=[f"Blue dog number {n}." for n in range(10)])
    search(bob, "dog")
    assert search(ann, "blue dog") == before


def test_an_erased_user_starts_anew_in_every_worker(hybrid):
    ann = User(hybrid.agent(per_user=True), "ann")
    ann.ok("memory.bulk_add", memories=NOTES)
    in_parallel(lambda _: search(ann, "pet"), 8)
    hybrid.http.delete("/operator/users", params={"user": ann.name}).raise_for_status()
    ann.ok("memory.add", text="The boiler was serviced.")
    found = in_parallel(lambda _: texts(ann, "dog", limit=1), 8)
    assert found == [["The boiler was serviced."]] * 8


def test_directives_are_found_by_meaning(hybrid):
    agent = hybrid.agent()
    rules = {"Pets": "Feed the dog twice a day.", "Money": "Pay each invoice within a week."}
    hybrid.write(f"directives/{agent.id}.md", "".join(f"## {h}\n{b}\n" for h, b in rules.items()))

    def first(query):
        found = agent.ok("directives.search", query=query)
        return found["retrieval"] == "hybrid" and found["sections"][0]["heading"]

    assert eventually(lambda: first("settling bills"), PATIENCE) == "Money"
    assert eventually(lambda: first("hungry puppy"), PATIENCE) == "Pets"


def test_vectors_are_made_once_and_resumed_after_an_import_and_a_crash(new_site, tmp_path):
    site = new_site(settings=using(E5))
    agent = site.agent()
    notes = [f"Shelf {n} holds box {n * 7}." for n in range(400)] + NOTES
    row = {"scope": agent.id, "created_at": "2026-01-01T00:00:00Z"}
    lines = (json.dumps({**row, "id": f"m{n}", "text": text}) for n, text in enumerate(notes))
    (tmp_path / "vault.jsonl").write_text("\n".join(lines))
    site.run("import", tmp_path / "vault.jsonl")
    site.start("--workers", 2)
    eventually(lambda: column(site, select(vectors.c.stamp)), PATIENCE)
    site.kill()
    site.start("--workers", 2)
    assert texts(agent, "what pet do they have")[0] == DOG
    assert column(site, select(func.max(vectors.c.stamp))) == [len(notes)]


def test_a_new_model_makes_the_vectors_again_while_search_stays_up(new_site):
    site = new_site(settings=using(E5)).start()
    agent = stocked(site)
    search(agent, "pet")
    site.write_settings(using(MINILM_ONNX), wait=False)

    def replaced():
        assert agent.ok("memory.search", query="Volvo")["memories"][0]["text"] == CAR
        return column(site, select(vectors.c.model)) == [MINILM_ONNX] * len(NOTES)

    eventually(replaced, PATIENCE)
    assert texts(agent, "favourite drink")[0] == TEA


def test_the_multilingual_model_finds_across_languages(new_site):
    agent = stocked(new_site(settings=using(MULTILINGUAL)).start())
    assert texts(agent, "Wie heißt der Hund?")[0] == DOG
    assert texts(agent, "她开什么车")[0] == CAR
    assert texts(agent, "любимый напиток")[0] == TEA


def test_the_reranker_prefers_the_answer_to_an_echo_of_the_question(new_site):
    prepared(RERANKER)
    site = new_site(settings=using(E5)).start()
    answer = "Berlin has a population of 3,520,031 registered inhabitants."
    echo = "Many people like to live in Berlin."
    agent = stocked(site, [echo, *NOTES, answer])
    query = "How many people live in Berlin?"
    assert texts(agent, query)[0] == echo
    site.write_settings(using(E5, rerank=True))
    eventually(lambda: texts(agent, query)[0] == answer, PATIENCE)
    assert search(site.agent(), query) == []


def test_without_a_network_all_works_by_keyword_and_says_so(new_site, tmp_path):
    offline = {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    site = new_site(settings={"tool_config": {"memory": {"embedding_model": E5}}}, env=offline)
    agent = stocked(site.start())
    assert texts(agent, "Volvo", retrieval="keyword") == [CAR]
    eventually(lambda: "cannot be loaded" in agent.ok("memory.search", query="dog")["note"], 120)
    assert f"Cannot fetch {E5}" in site.log()
    failed = site.run("model", check=False)
    assert failed.returncode == 1
    assert "tool_config.memory.embedding_model" in failed.stderr


def test_a_stalled_download_holds_up_no_call_and_no_shutdown(new_site, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        env = {
            "HF_HOME": str(tmp_path / "cache"),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}",
            "NO_PROXY": "127.0.0.1",
        }
        site = new_site(settings={"tool_config": {"memory": {"embedding_model": E5}}}, env=env)
        agent = stocked(site.start())
        hub.settimeout(PATIENCE)
        with hub.accept()[0] as request:
            assert "still loading" in agent.ok("memory.search", query="Volvo")["note"]
            site.stop()
            assert site.process.returncode != -signal.SIGKILL
            request.settimeout(5)
            while request.recv(65536):  # ends only once the downloader is gone
                pass


def test_no_model_is_loaded_before_there_is_a_memory(new_site):
    site = new_site(settings=using(E5)).start()
    site.agent().ok("memory.recall")
    maps = Path(f"/proc/{site.process.pid}/maps")
    need(maps.exists(), "Linux")
    assert "onnxruntime" not in maps.read_text()
    stocked(site)
    eventually(lambda: "onnxruntime" in maps.read_text(), PATIENCE)


def test_broken_settings_stop_no_add_or_search(new_site):
    site = new_site().start()
    site.write("config/settings.json", "{")
    agent = site.agent()
    agent.ok("memory.add", text=CAR)
    assert texts(agent, "Volvo", retrieval="keyword") == [CAR]


def test_without_a_model_similar_notes_are_named_by_their_words(site):
    agent = stocked(site, ["The weekly report goes to Ann every Friday morning.", *NOTES])
    reply = agent.ok("memory.add", text="Every Friday the weekly report goes to Ann!")
    assert [each["id"] for each in reply["similar"]] == agent.ids[:1]
    assert "similar" not in agent.ok("memory.add", text="The weekly menu goes to Bob.")
    assert "similar" not in agent.ok("memory.add", text="?!")


def test_a_long_query_is_answered_by_keyword(site):
    words = " ".join(f"w{n}" for n in range(300))
    assert texts(stocked(site, [words, CAR]), words, retrieval="keyword") == [words]


def test_the_model_command_prepares_what_the_settings_name(new_site):
    assert f"ready: {prepared(E5).graph}" in new_site(settings=using(E5)).run("model").stdout
    assert "by keyword" in new_site().run("model").stdout
