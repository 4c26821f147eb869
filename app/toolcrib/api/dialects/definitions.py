"""One tool's definition, as each provider wants it in `tools=`."""

import re
from typing import Any, Literal

from toolcrib.api.dialects import narrow

Format = Literal[
    "openai", "openai-strict", "responses", "anthropic", "gemini", "gemini-interactions"
]
Definition = dict[str, Any]

# Azure OpenAI refuses more.
CHAT_DESCRIPTION_CHARS = 1024
_ANTHROPIC_FIELD = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def translate(definition: Definition, format: Format) -> Definition:
    head = {"name": definition["name"], "description": definition["description"]}
    parameters = definition["parameters"]
    match format:
        case "openai":
            return _chat(head, parameters)
        case "openai-strict":
            strict = narrow.strict(parameters)
            if narrow.is_free_form(parameters) or not narrow.fits_strict_mode(strict):
                return _chat(head, parameters, strict=False)
            return _chat(head, strict, strict=True)
        case "responses":
            # Unless told, the Responses API makes a tool strict, and so every field required.
            return {"type": "function", **head, "parameters": parameters, "strict": False}
        case "anthropic":
            return {**head, "input_schema": narrow.renamed(parameters, _ANTHROPIC_FIELD)}
        case "gemini":
            return {**head, **_gemini(parameters, "parametersJsonSchema")}
        case "gemini-interactions":
            return {"type": "function", **head, **_gemini(parameters, "parameters")}


def _gemini(parameters: Definition, free_form_key: str) -> Definition:
    if narrow.is_free_form(parameters):
        return {free_form_key: parameters}
    if not parameters["properties"]:
        return {}  # Gemini refuses an object with no properties
    return {"parameters": narrow.gemini(narrow.renamed(parameters))}


def _chat(head: Definition, parameters: Definition, **mode: bool) -> Definition:
    description, rest = split(head["description"], CHAT_DESCRIPTION_CHARS)
    function = {**head, "description": description, "parameters": described(parameters, rest)}
    return {"type": "function", "function": function | mode}


def split(text: str, limit: int) -> tuple[str, str]:
    """What fits in `limit` characters, up to the end of a line, sentence or word, and the rest."""
    if len(text) <= limit:
        return text, ""
    ends = (text.rfind(mark, limit // 8, limit) + 1 for mark in ("\n", ". ", " "))
    end = next(filter(None, ends), limit)
    return text[:end].rstrip(), text[end:].lstrip()


def described(schema: Definition, text: str) -> Definition:
    return {**schema, "description": text} if text else schema
