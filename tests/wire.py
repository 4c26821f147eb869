"""Requests as bytes, for tests that must control what is sent, and when."""

import json
from http.client import HTTPResponse


def head(agent, path, length):
    return (
        f"POST /profiles/{agent.id}/{path} HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {agent.site.key}\r\n{length}\r\n\r\n"
    ).encode()


def request(agent, tool, **arguments):
    body = json.dumps(arguments).encode()
    return head(agent, f"tools/{tool}", f"Content-Length: {len(body)}") + body


def answer(client):
    with HTTPResponse(client) as response:
        response.begin()
        return response.status, response.read()
