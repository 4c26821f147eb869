import pytest

from toolcrib.features.web.knowledge_gate import says_it_knows


@pytest.mark.parametrize(
    "statement",
    [
        "I already know the answer.",
        "Yes, I know this",
        "I ALREADY KNOW THAT Paris is the capital of France",
        "This is common knowledge.",
        "It's a well-known fact",
        "I can answer this from my training data",
        "I know the answer, no need to search",
        "I don't need to search; I know it",
        "I already know the answer but want to double-check",
        "I already know the answer, but I need to confirm it",
        "I already know the current answer",
        "I already know the answer: it is New York",
    ],
)
def test_a_claim_to_know_is_blocked(statement):
    assert says_it_knows(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "",
        "This is not common knowledge",
        "This isn’t common knowledge.",
        "I don't already know the answer",
        "I dont think I know this",
        "Not in my training data",
        "It happened after what is in my training data",
        "I can't answer this from memory",
        "I cannot answer without a search",
        "I already know the basics, but the flags differ by version",
        "I know the answer as of 2023; it may be outdated",
        "I know that httpx has timeouts. I need the default values.",
        "Unsure whether I know the answer",
        "Uncommon knowledge",
        "Looking for well-known restaurants in Porto",
        "What I already know: Python 3.12 came out in 2023.",
        "Release dates after my cutoff",
    ],
)
def test_a_negation_or_a_gap_passes(statement):
    assert not says_it_knows(statement)
