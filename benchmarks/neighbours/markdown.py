"""The continuation document and directives: large Markdown files."""

from toolcrib.features.continuation.tool import MAX_CHARS

SECTION = (
    "## Step {0}\n- one\n- two\n\n```\ncode\n```\n<!-- a comment -->\nSome words on step {0}.\n\n"
)


def _sections(chars):
    return "".join(map(SECTION.format, range(chars // len(SECTION))))


def _with_document(site):
    agent = site.agent()
    site.write(f"data/{agent.id}/continuation.md", _sections(500_000), wait=False)
    return agent


def case_continuation_append(bench):
    agent = _with_document(bench.site)
    return lambda _: agent.ok("continuation_update.append", content="x")


def case_continuation_replace(bench):
    agent, content = _with_document(bench.site), "# a\n" * (MAX_CHARS // 4)

    def send(_):
        agent.ok("continuation_update.replace_section", section="Step 7", content=content)
        assert agent.ok("continuation_update.read")["next_offset"]

    return send


def case_directives_saved(bench):
    agent, text = bench.site.agent(), _sections(1_800_000)

    def send(round):
        bench.site.write("directives/shared.md", f"{text}## Last\nround{round}\n")
        assert agent.ok("directives.search", query=f"round{round}")["count"] == 1

    return send


def case_directives_read(bench):
    agent = bench.site.agent()
    bench.site.write("directives/shared.md", _sections(1_800_000))

    def send(_):
        for action in ("list", "manifest", "changes"):
            agent.ok(f"directives.{action}")
        agent.ok("directives.search", query="words on step 7", limit=100_000)
        agent.fails("directives.get", heading="Step by step")

    return send
