"""The npm package oidc-provider, a certified OpenID provider, on loopback."""

import json
import secrets
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.harness import eventually, need
from tests.mcp.peers import MODULES
from tests.postgres import free_port

AUDIENCE = "https://tools.example.com"
BACK = "http://127.0.0.1/back"


def node(script, *args):
    return [str(MODULES / ".bin/node"), str(Path(__file__).with_name(script)), *map(str, args)]


class Provider:
    def __init__(self):
        need((MODULES / "oidc-provider").exists(), "npm install --prefix tests --no-package-lock")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        """With a new signing key each time."""
        self.key, self.kid = rsa.generate_private_key(65537, 2048), secrets.token_hex(4)
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(self.key, as_dict=True) | {"kid": self.kid}
        del jwk["key_ops"]  # which the provider does not take
        self.process = subprocess.Popen(
            node("provider.mjs", self.port, json.dumps({"keys": [jwk]}))
        )

        def answers():
            assert self.process.poll() is None
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/jwks", trust_env=False).is_success

        eventually(answers, 60)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def log_in(self, user, audience=AUDIENCE):
        """The access token that the code flow gives this user."""
        asked = {"client_id": "app", "redirect_uri": BACK, "resource": audience}
        forms = [{"prompt": "login", "login": user}, {"prompt": "consent"}]
        with httpx.Client(base_url=self.url, trust_env=False, timeout=60) as http:
            step = http.get("/auth", params=asked | {"response_type": "code", "scope": "tools"})
            while not (url := step.headers["location"]).startswith(BACK):
                step = (
                    http.post(url, data=forms.pop(0)) if "/interaction/" in url else http.get(url)
                )
            form = {"grant_type": "authorization_code", "code": httpx.URL(url).params["code"]}
            tokens = http.post("/token", data=form | {"redirect_uri": BACK}, auth=("app", "secret"))
        return tokens.json()["access_token"]

    def token(self, key=None, algorithm="RS256", **changes):
        """A token that the provider would not give out, though it is signed with its key."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 600}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        key = None if algorithm == "none" else key or self.key
        return jwt.encode(claims, key, algorithm, {"kid": self.kid})
