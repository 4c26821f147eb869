"""A client of SearXNG's JSON API, whose errors say what to fix."""

import asyncio
import html
import re
from contextlib import suppress
from typing import Annotated, Any

import httpx
from pydantic import BaseModel, BeforeValidator, ValidationError

from toolcrib.core.errors import ToolError
from toolcrib.net.client import http_client

TIMEOUT_SECONDS = 12

_SETTING = "tool_config.web_search.searxng_url, or SEARXNG_URL"
_ADVICE = {
    403: "It does not serve JSON: add json to search.formats in its settings.yml.",
    429: "Its limiter takes Toolcrib for a bot: set server.limiter to false in its settings.yml.",
}
_HIGHLIGHT = re.compile(r"<(b|strong|em|mark)>([^<]*)</\1>")


def _plain(value: object) -> str:
    """Some engines leave markup in. Other angle brackets are text: `Vec<T>`, `<div>`."""
    text = _HIGHLIGHT.sub(r"\2", str(value or "")[:1000])
    return " ".join(re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text).split())


Text = Annotated[str, BeforeValidator(_plain)]


class Hit(BaseModel):
    url: Annotated[str, BeforeValidator(lambda url: url or "")] = ""
    title: Text = ""
    content: Text = ""


class Reply(BaseModel):
    results: list[Hit]
    answers: list[dict[str, Any] | str] = []
    infoboxes: list[Hit] = []
    unresponsive_engines: list[list[str]] = []

    def direct_answers(self) -> list[str]:
        """What SearXNG knows beside its results: a conversion, an encyclopedia's summary."""
        given = [a if isinstance(a, str) else a.get("answer") for a in self.answers]
        return [*filter(None, [*map(_plain, given), *(box.content for box in self.infoboxes)])]

    def failed_engines(self) -> str:
        return ", ".join(": ".join(engine[:2]) for engine in self.unresponsive_engines)


class Searxng:
    def __init__(self, url: str) -> None:
        try:
            base = httpx.URL(url.strip())
            if base.scheme not in ("http", "https") or not base.host or (base.port or 0) >= 2**16:
                raise httpx.InvalidURL(url)
        except (httpx.InvalidURL, UnicodeError):
            message = f"SearXNG's address should look like http://host:8080. Check {_SETTING}."
            raise ToolError("UNAVAILABLE", message) from None
        self._url = base.copy_with(path=base.path.rstrip("/").removesuffix("/search") + "/search")

    async def search(self, query: str, **options: str | None) -> Reply:
        given = {"q": as_written(query), "format": "json"} | {k: v for k, v in options.items() if v}
        # The operator chose this address, so it needs no guard, and a sidecar needs no proxy.
        client = await http_client(trust_env=False)
        try:
            async with client, asyncio.timeout(TIMEOUT_SECONDS):
                response = await client.get(self._url.copy_merge_params(given))
            reply = Reply.model_validate_json(response.content)
        except TimeoutError:
            problem = f"did not answer within {TIMEOUT_SECONDS} s. Check {_SETTING}."
            raise self._fault(problem, "TIMEOUT") from None
        except (httpx.HTTPError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise self._fault(f"is out of reach ({cause}). Start it, or set {_SETTING}.") from None
        except ValidationError:
            raise self._refusal(response) from None
        if reply.unresponsive_engines and not (reply.results or reply.direct_answers()):
            raise self._fault(
                f"has no results, as its engines failed ({reply.failed_engines()}). "
                "Try again later, or enable other engines in its settings.yml."
            )
        return reply

    def _refusal(self, response: httpx.Response) -> ToolError:
        with suppress(ValueError, KeyError, TypeError):
            if response.status_code == httpx.codes.BAD_REQUEST:
                why = _plain(response.json()["error"])
                return ToolError("INVALID_ARGUMENTS", f"SearXNG refused the search: {why}.")
        advice = _ADVICE.get(response.status_code, f"Check its log, and {_SETTING}.")
        return self._fault(f"answered HTTP {response.status_code}, and no search reply. {advice}")

    def _fault(self, problem: str, code: str = "UNAVAILABLE") -> ToolError:
        # The rest of the URL may hold a password.
        return ToolError(code, f"SearXNG at {self._url.netloc.decode()} {problem}")


def as_written(query: str) -> str:
    """Defuse SearXNG's own commands: `<500` is a timeout, `:fr` a language, `!!g` a redirect."""

    def defuse(word: str) -> str:
        if word[0] == "<" and word[1:].isdigit():
            return f"< {word[1:]}"
        return f'"{word}"' if re.match(r"!!|[!:]\w", word) else word

    return " ".join(map(defuse, query.split()))
