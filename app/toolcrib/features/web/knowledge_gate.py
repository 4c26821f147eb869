"""The Knowledge Gate: an agent says why it needs the web, before any request leaves.

It is a nudge that saves searches, not a safeguard. In doubt, it lets the search pass.
"""

import re

from toolcrib.core.errors import ToolError

_SURE = r"(?:(?:already|do|definitely|certainly|probably|really|actually) )*"
_KNOWS = re.compile(
    rf"\bi {_SURE}(?:know|knew|remember)(?: (?:the answer|this|that|it)\b| already|$)"
    r"|\balready know[sn]?\b(?!:| (?:the basics|some|a bit|part|about))"
    r"|\balready have (?:the answer|(?:this|the|that) information)"
    r"|\bi (?:have|got) the answer"
    r"|\b(?:common|general|basic) knowledge\b|(?:\bis|['’]s) (?:a )?(?:well|widely)[- ]known\b"
    rf"|\bi (?:can|could|am able to) {_SURE}answer\b"
    r"|\b(?:in|from) my (?:own )?(?:training|knowledge|memory)\b|\bfrom memory\b"
)
_NO_NEED = re.compile(
    r"\b(?:no|not) (?:real )?need (?:to|for|of) (?:a |the )?(?:search|look|web|internet)\w*"
    r"|\bno (?:web )?search (?:is )?(?:needed|necessary|required)"
    r"|\bwithout (?:a |the )?(?:search|look|web|internet)\w*|\bno doubt\b"
)
_DOUBT = re.compile(
    r"\b(?:not|no|none|nothing|never|cannot|neither|hardly|only|if|whether|beyond|outside|lacks?"
    r"|un(?:sure|certain|known|able|likely|familiar)|doubt|missing|partly|partial(?:ly)?|little"
    r"|(?:out)?dated|out of date|stale|old(?:er)?|changed?s?|cut-?off|as of|predates|may|might"
    r"|after|since|newer than|limited|incomplete|insufficient"
    r"|need(?! to (?:confirm|verify|double))"
    r"|but(?!.*\b(?:confirm|verify|check|sure|anyway)))\b"
)


def check(reason: str, knowledge_check: str) -> None:
    if not reason.strip():
        message = "Say in 'reason' why you need the web for this, and search again."
        raise ToolError("KNOWLEDGE_GATE", message, gate="missing_justification")
    if says_it_knows(knowledge_check[:2000]):
        message = (
            "Your knowledge_check says that you know the answer, so answer without a search. "
            "If something is missing or may have changed, say what, and search again."
        )
        raise ToolError("KNOWLEDGE_GATE", message, gate="blocked")


def says_it_knows(statement: str) -> bool:
    """A claim to know, with no negation or doubt anywhere beside it."""
    text = " ".join(re.sub(r"n['’]t\b|(?<=\bdo)nt\b", " not", statement.lower()).split())
    text, needless = _NO_NEED.subn("", text.rstrip(".!"))
    return bool(needless or _KNOWS.search(text)) and not _DOUBT.search(text)
