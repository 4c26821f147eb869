"""The column `memories.terms`, from which a worker builds its indexes."""

from toolcrib.search.words import index_terms


def terms_of(text: str) -> str:
    """A text's index terms, separated by spaces."""
    return " ".join(index_terms(text))


def in_scope(scope_key: str, terms: str) -> str:
    """The column as migration 0002 writes it, with the scope as its first term."""
    return f"§{scope_key} {terms}".rstrip()
