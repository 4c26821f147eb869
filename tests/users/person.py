"""One user of a profile, who calls by any route and keeps all that comes back."""

import json
import random
import re
from urllib.parse import unquote

from toolcrib.core.caller import user_folder

# What differs from run to run. Ids are numbered instead, so that their order still counts.
_ID = re.compile(r"(?<![0-9a-z])[0-9a-f]{8,}(?![0-9a-z])")
_NOISE = [
    (r"\d{4}-\d\d-\d\d[T ][\d:.]+(Z|\+00:00| UTC)?", "<time>"),
    (r'"(\w*duration\w*|\w*elapsed\w*|uptime\w*)": ?[\d.]+', r'"\1": 0'),
    (r'("score": ?\d+\.\d\d)\d+', r"\1"),
]


class Person:
    def __init__(self, agent, user, mark, seed):
        self.site, self.profile, self.user, self.mark = agent.site, agent.id, user, mark
        self.random = random.Random(f"{seed} {mark}")
        self.by_header = agent.as_user(user, "chat")
        self.by_key = agent.as_user(user, "chat", own_key=True)
        self.folder = user_folder(user)
        self.made = {"memory": [], "task": [], "job": [], "call": []}
        self.theirs = {}
        """An id of each kind that another user made, and that user's folder."""
        self.seen = []
        self.used = set()
        """The tools, actions and routes."""

    def take(self, steps):
        """In an order that chance picks."""
        for step in self.random.sample(steps, len(steps)):
            try:
                step(self)
            except Exception as error:
                error.add_note(f"Last seen: {self.seen[-1:]}")
                raise

    def request(self, method, path, by=None, **options):
        agent = by or self.random.choice([self.by_header, self.by_key])
        response = agent.request(method, path, **options)
        self.used.add((method, path))
        self.seen.append(f"{method} {path} {response.status_code} {response.text}")
        return response

    def call(self, name, /, **arguments):
        """The result, by a route that chance picks."""
        self.used.add(name)
        tool, _, action = name.partition(".")
        if action:
            arguments["mode" if tool == "continuation_update" else "action"] = action
        by = self.random.choice([self._by_rest, self._in_turn, self._by_mcp, self._by_meta])
        text = by(tool, arguments)
        self.seen[-1] = f"{name} {by.__name__} {text}"
        return json.loads(text) if text.startswith("{") else text

    def _by_rest(self, tool, arguments):
        result = self.request("POST", f"tools/{tool}", json=arguments).json()["result"]
        return result if isinstance(result, str) else json.dumps(result)

    def _in_turn(self, tool, arguments):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        turn = [{"id": "call_0", "type": "function", "function": function}]
        return self.request("POST", "tool_calls", json=turn).json()[0]["content"]

    def _by_mcp(self, tool, arguments):
        response = self.request("POST", "mcp", json=_rpc(name=tool, arguments=arguments))
        return response.json()["result"]["content"][0]["text"]

    def _by_meta(self, tool, arguments):
        named = self.by_header.headers.items()
        meta = {name.lower().replace("-", "/"): unquote(value) for name, value in named}
        message = _rpc(name=tool, arguments=arguments, _meta=meta)
        response = self.site.http.post(f"/profiles/{self.profile}/mcp", json=message)
        self.seen.append(response.text)
        return response.json()["result"]["content"][0]["text"]

    def transcript(self):
        """All that this user has seen, without what differs between two runs anyway."""
        numbers, lines = {}, []
        for line in self.seen:
            line = line.replace(self.profile, "<profile>")
            for kind, foreign in self.theirs.items():
                line = line.replace(foreign, f"<their {kind}>")
            for pattern, plain in _NOISE:
                line = re.sub(pattern, plain, line)
            lines.append(_ID.sub(lambda id: f"<{numbers.setdefault(id[0], len(numbers))}>", line))
        return lines


def _rpc(**params):
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
