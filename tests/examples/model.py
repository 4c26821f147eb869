"""The model's side of five providers' APIs, on loopback. It follows a script."""

import json
from http.server import BaseHTTPRequestHandler

from tests.loopback import LoopbackServer


class ScriptedModel(LoopbackServer):
    """A step is a function of the tool results so far. It gives text, or a list of calls."""

    def __init__(self, *steps):
        super().__init__(Handler)
        self.steps = iter(steps)
        self.requests = []
        url = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "OPENAI_BASE_URL": url,
            "OPENAI_API_BASE": url,
            "ANTHROPIC_BASE_URL": url,
            "GOOGLE_GEMINI_BASE_URL": url,
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], "scripted"),
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        apis = Chat, Responses, Anthropic, Gemini, Interactions
        api = next(api for api in apis if api.path in self.path)
        results = api.results(self.server.requests if api is Interactions else request)
        # Providers refuse a request that leaves a call unanswered.
        assert list(results) == [f"call_{n}" for n in range(len(results))]
        step = next(self.server.steps)(list(results.values()))
        text, calls = (step, []) if isinstance(step, str) else (None, step)
        numbered = [(f"call_{n}", *call) for n, call in enumerate(calls, len(results))]
        body = json.dumps(api.reply(text, numbered)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class Chat:
    path = "/chat/completions"

    def results(request):
        answers = (each for each in request["messages"] if each["role"] == "tool")
        return {each["tool_call_id"]: _text(each["content"]) for each in answers}

    def reply(text, calls):
        tool_calls = [
            {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for id, name, args in calls
        ]
        message = {"role": "assistant", "content": text, "tool_calls": tool_calls or None}
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "tool_calls" if calls else "stop",
        }
        return {
            "id": "c",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [choice],
        }


class Responses:
    path = "/responses"

    def results(request):
        answers = (each for each in request["input"] if each.get("type") == "function_call_output")
        return {each["call_id"]: _text(each["output"]) for each in answers}

    def reply(text, calls):
        said = [{"type": "output_text", "text": text, "annotations": []}]
        output = [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
            | {"arguments": json.dumps(args)}
            for id, name, args in calls
        ] or [{"type": "message", "id": "msg", "role": "assistant", "content": said}]
        head = {
            "id": "r",
            "object": "response",
            "created_at": 1,
            "model": "m",
            "status": "completed",
        }
        return {**head, "output": [item | {"status": "completed"} for item in output]}


class Anthropic:
    path = "/v1/messages"

    def results(request):
        lists = (each["content"] for each in request["messages"][1:] if each["role"] == "user")
        return {block["tool_use_id"]: block["content"] for blocks in lists for block in blocks}

    def reply(text, calls):
        uses = [
            {"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in calls
        ]
        return {
            "id": "msg",
            "type": "message",
            "role": "assistant",
            "model": "m",
            "content": uses or [{"type": "text", "text": text}],
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }


class Gemini:
    path = ":generateContent"

    def results(request):
        parts = (part for content in request["contents"] for part in content["parts"])
        answers = (part["functionResponse"] for part in parts if "functionResponse" in part)
        return {each["id"]: "".join(each["response"].values()) for each in answers}

    def reply(text, calls):
        parts = [
            {"functionCall": {"id": id, "name": name, "args": args}, "thoughtSignature": "/w=="}
            for id, name, args in calls
        ]
        content = {"role": "model", "parts": parts or [{"text": text}]}
        return {"candidates": [{"content": content, "finishReason": "STOP"}]}


class Interactions:
    path = "/interactions"

    def results(requests):
        """This API keeps the conversation, so each request has only the newest results."""
        assert all(request["previous_interaction_id"] == "i" for request in requests[1:])
        steps = (step for request in requests[1:] for step in request["input"])
        return {step["call_id"]: step["result"] for step in steps}

    def reply(text, calls):
        steps = [
            {"type": "function_call", "id": id, "name": name, "arguments": args}
            for id, name, args in calls
        ] or [{"type": "model_output", "content": [{"type": "text", "text": text}]}]
        return {"id": "i", "status": "requires_action" if calls else "completed", "steps": steps}
