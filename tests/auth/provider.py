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
    def __init__(self, *redirects):
        self.redirects = redirects
        need((MODULES / "oidc-provider").exists(), "npm install --prefix tests --no-package-lock")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        """With a new signing key each time."""
        self.key, self.kid = rsa.generate_private_key(65537, 2048), secrets.token_hex(4)
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(self.key, as_dict=True) | {"kid": self.kid}
        del jwk["key_ops"]  # which the provider does not take
        self.process = subprocess.Popen(
            node("provider.mjs", self.port, json.dumps({"keys": [jwk]}), *self.redirects)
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

    def authorize(self, url, user):
        """Log in and consent at this address. Returns the one that the browser is sent back to."""
        forms = [{"prompt": "login", "login": user}, {"prompt": "consent"}]
        with httpx.Client(trust_env=False, timeout=60) as http:
            while url.startswith(self.url):
                step = (
                    http.post(url, data=forms.pop(0)) if "/interaction/" in url else http.get(url)
                )
                url = str(step.url.join(step.headers["location"]))
        return url

    def log_in(self, user, audience=AUDIENCE):
        """The access token that the code flow gives this user."""
        asked = {"client_id": "app", "redirect_uri": BACK, "resource": audience}
        asked |= {"response_type": "code", "scope": "tools"}
        back = self.authorize(str(httpx.URL(f"{self.url}/auth", params=asked)), user)
        form = {"grant_type": "authorization_code", "code": httpx.URL(back).params["code"]}
        return self._post("token", **form, redirect_uri=BACK).json()["access_token"]

    def whose(self, token):
        """The user of a token that is no JWT, while it is valid."""
        return self._post("token/introspection", token=token).json().get("sub")

    def revoke(self, token):
        self._post("token/revocation", token=token).raise_for_status()

    def _post(self, path, **form):
        options = {"auth": ("app", "secret"), "trust_env": False, "timeout": 60}
        return httpx.post(f"{self.url}/{path}", data=form, **options)

    def token(self, key=None, algorithm="RS256", **changes):
        """A token that the provider would not give out, though it is signed with its key."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 600}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        key = None if algorithm == "none" else key or self.key
        return jwt.encode(claims, key, algorithm, {"kid": self.kid})
