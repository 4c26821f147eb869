"""Bodies that any tool can be sent."""

from benchmarks.neighbours import ROOM, posting


def case_long_text(bench):
    return posting(bench.site.agent(), "echo", {"message": "word " * (ROOM // 5)}, '"ok":true')


def case_many_empty_lists(bench):
    body = b'{"message": "hello", "more": [%b[]]}' % (b"[]," * (ROOM // 3))
    return posting(bench.site.agent(), "echo", body, '"ok"')
