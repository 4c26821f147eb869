"""A result's files reach the model in each provider's own form, as its SDK's types want them."""

import json
from base64 import b64encode
from collections.abc import Iterator

import pytest
from pydantic import TypeAdapter

from tests.api.dialects.providers import FORMATS
from tests.clients import library
from toolcrib import File
from toolcrib.api.dialects.media import IMAGE_BYTES, for_open_webui
from toolcrib.api.dialects.turns import calls_in, results_of
from toolcrib.calls.call import Reply

CHART = File(b"\x89PNG\r\n\x1a\n\xff\xfe", "image/png", "chart.png")
PHOTO = File(b"\xff\xd8\xff\xe0 photo", "image/JPG; q=1", "chart.png")
REPORT = File(b"%PDF-1.7 report", "application/pdf", "report.pdf")
SOUND = File(b"RIFF sound", "audio/wav", "beep.wav")
ARCHIVE = File(b"PK archive", "application/zip", "all.zip")
TABLE = File(b"a,b\n1,2", "text/csv", "table.csv")
CALLS = {
    "openai": {"id": "c", "function": {"name": "draw"}},
    "responses": {"type": "function_call", "call_id": "c", "name": "draw"},
    "anthropic": {"type": "tool_use", "id": "c", "name": "draw"},
    "gemini": {"functionCall": {"id": "c", "name": "draw"}},
    "gemini-interactions": {"type": "function_call", "id": "c", "name": "draw", "arguments": {}},
}


def answer(format, *files_of_each_call, vision=True, call=None):
    call = call or CALLS[format.removesuffix("-strict")]
    replies = [Reply(True, "id", "Drawn.", files=files) for files in files_of_each_call]
    return results_of(calls_in([call] * len(replies), format), replies, format, vision)


def unrolled(value):
    """The SDKs' types take iterables, whose items are validated only as they are read."""
    if isinstance(value, dict):
        return {key: unrolled(item) for key, item in value.items()}
    return [unrolled(item) for item in value] if isinstance(value, list | Iterator) else value


def check(result, format):
    if format == "gemini":
        part = library("google.genai.types").Part.model_validate_json(json.dumps(result))
        blobs = [each.inline_data for each in part.function_response.parts or ()]
        assert len({blob.display_name for blob in blobs}) == len(blobs)
    elif format == "gemini-interactions":
        step = library("google.genai.interactions").FunctionResultStep(**result)
        assert step.model_dump(mode="json", exclude_none=True) == result
        assert not any("Unknown" in type(each).__name__ for each in step.result)
    else:
        module, name = {
            "responses": ("openai.types.responses.response_input_param", "FunctionCallOutput"),
            "anthropic": ("anthropic.types", "ToolResultBlockParam"),
        }.get(format, ("openai.types.chat", "ChatCompletionMessageParam"))
        adapter = TypeAdapter(getattr(library(module), name))
        assert unrolled(adapter.validate_python(result)) == result


def holds(results, file):
    return b64encode(file.data).decode() in json.dumps(results)


@pytest.mark.parametrize("format", FORMATS)
def test_a_provider_gets_the_files_that_it_takes_and_a_note_of_the_rest(format):
    results = answer(format, [CHART, PHOTO, REPORT, SOUND, ARCHIVE, TABLE])
    for result in results:
        check(result, format)
    assert all(holds(results, file) for file in (CHART, PHOTO, REPORT))
    assert holds(results, SOUND) == (format in ("responses", "gemini-interactions"))
    assert not holds(results, ARCHIVE)
    assert "[all.zip (application/zip, 10 bytes) is not shown" in json.dumps(results[0])
    assert "Drawn." in json.dumps(results[0])


@pytest.mark.parametrize("format", FORMATS)
def test_without_vision_there_is_only_a_note(format):
    [result] = answer(format, [CHART], vision=False)
    assert not holds(result, CHART)
    assert "chart.png (image/png, 10 bytes) is not shown" in json.dumps(result)


def test_chat_completions_gets_one_user_message_after_all_tool_messages():
    results = answer("openai", [CHART], [], [PHOTO])
    assert [each["role"] for each in results] == ["tool", "tool", "tool", "user"]
    assert [part["type"] for part in results[-1]["content"]] == ["text", "image_url"] * 2
    assert "tool call 3" in results[-1]["content"][2]["text"]


def test_the_python_sdks_spelling_is_kept_for_gemini():
    [result] = answer("gemini", [CHART], call={"function_call": {"name": "draw"}})
    part = library("google.genai.types").Part(**result)
    assert part.function_response.parts[0].inline_data.data == CHART.data


def test_what_would_fail_the_whole_request_is_left_out():
    large, too_large = (File(bytes(IMAGE_BYTES + n), "image/png") for n in (0, 1))
    results = answer("anthropic", [too_large], *[[large]] * 4)
    assert ["too large" in each["content"] for each in results] == [True, False, False, False, True]


def test_open_webui_gets_each_image_as_a_data_url_and_no_other_bytes():
    body = for_open_webui(Reply(True, "id", "Drawn.", files=[CHART, REPORT]), vision=True)
    url = f"data:image/png;base64,{b64encode(CHART.data).decode()}"
    assert body["images"] == [{"name": "chart.png", "url": url}]
    assert not holds(body, REPORT) and "report.pdf" in body["notes"][0]
