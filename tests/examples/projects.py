"""What the tests of the three example projects share."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.harness import ROOT, Site
from tests.imap import Dovecot
from tests.smtp import SmtpServer

EXAMPLES = ROOT / "examples"


class Project(Site):
    """A copy of a project. Only its variables tell it where the test's services are."""

    def __init__(self, name, folder, **variables):
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "models"), "no_proxy": "*"}
        ignored = shutil.ignore_patterns("data", "workspaces", "chats", "cursor.txt")
        home = shutil.copytree(EXAMPLES / name, folder / name, ignore=ignored)
        super().__init__(home, env=offline | variables)

    def readme(self, word, **variables):
        """Run the README's block of commands that has this word, and return what it prints."""
        page = (self.home.root / "README.md").read_text("utf-8")
        [block] = [each for each in re.findall(r"```sh\n(.*?)```", page, re.S) if word in each]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = self.env | {"PATH": path, "TOOLCRIB_URL": self.url} | variables
        return subprocess.check_output(["sh", "-ec", block], cwd=self.home.root, env=env, text=True)


@contextmanager
def mail_servers(folder):
    """An SMTP and an IMAP server, both with TLS and a login, and the variables that name them."""
    with Dovecot() as imap, SmtpServer(folder, "starttls", imap.PASSWORD) as smtp:
        authorities = folder / "authorities.pem"
        authorities.write_text(
            Path(smtp.ca_file).read_text() + (imap.folder / "ca.pem").read_text()
        )
        variables = {"MAIL_HOST": "127.0.0.1", "MAIL_PASSWORD": imap.PASSWORD}
        variables |= {"SMTP_PORT": str(smtp.port), "IMAP_PORT": str(imap.tls_port)}
        yield smtp, imap, variables | {"SSL_CERT_FILE": str(authorities)}


def calls(tool, **arguments):
    """A step of a scripted model. An argument may be a function of the results so far."""
    name, _, action = tool.partition(".")

    def step(results):
        given = {
            key: value([_parsed(each) for each in results]) if callable(value) else value
            for key, value in arguments.items()
        }
        return [(name, {"action": action, **given} if action else given)]

    return step


def repeats(results):
    """The step that ends a model's turn, with the last result as its answer."""
    return results[-1]


def _parsed(result):
    return json.loads(result) if result.startswith("{") else result
