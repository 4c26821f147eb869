"""Debian's Dovecot on loopback. Every name has a mailbox, and all have one password."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import trustme
from imapclient import IMAPClient

from tests.harness import eventually, need
from tests.postgres import free_port

CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
listen = 127.0.0.1
protocols = imap
ssl_cert = <{folder}/server.pem
ssl_key = <{folder}/server.pem
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
mail_location = maildir:{folder}/mail/%n
mail_fsync = never
first_valid_uid = 1
default_login_user = {login_user}
default_internal_user = {user}
default_internal_group = {group}
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail/%n
}}
namespace inbox {{
  inbox = yes
  mailbox Archive {{
    auto = create
  }}
  mailbox Trash {{
    auto = create
    special_use = \\Trash
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


class Dovecot:
    """XOAUTH2 takes the password as its token."""

    PASSWORD = "pä€word"

    def __enter__(self):
        import grp
        import pwd

        self.program = need(shutil.which("dovecot") or shutil.which("/usr/sbin/dovecot"), "Dovecot")
        self.folder = Path(tempfile.mkdtemp(prefix="toolcrib-imap-"))
        self.folder.chmod(0o755)
        self.port, self.tls_port = free_port(), free_port()
        is_root = os.geteuid() == 0  # Dovecot reads no mail as root.
        self.user = pwd.getpwnam("dovecot") if is_root else pwd.getpwuid(os.geteuid())
        (self.folder / "mail").mkdir()
        os.chown(self.folder / "mail", self.user.pw_uid, self.user.pw_gid)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        chain = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        chain.write_to_path(self.folder / "server.pem")
        names = {"user": self.user.pw_name, "group": grp.getgrgid(self.user.pw_gid).gr_name}
        names["login_user"] = "dovenull" if is_root else self.user.pw_name
        config = CONFIG.format_map(vars(self) | names | {"password": self.PASSWORD})
        (self.folder / "dovecot.conf").write_text(config, "utf-8")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        self.process = subprocess.Popen([self.program, "-F", "-c", self.folder / "dovecot.conf"])

        def listens():
            assert self.process.poll() is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        eventually(listens)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def admin(self, *args):
        subprocess.run(["doveadm", "-c", self.folder / "dovecot.conf", *args], check=True)

    def account(self, name, **changes):
        """The settings of an account that reads this name's mailbox."""
        server = {"imap_server": "127.0.0.1", "imap_port": self.port, "imap_security": "none"}
        login = {"password": self.PASSWORD, "ca_file": str(self.folder / "ca.pem")}
        return {"id": name, "email": f"{name}@example.com", **server, **login, **changes}

    @contextmanager
    def client(self, name):
        with IMAPClient("127.0.0.1", self.port, ssl=False) as client:
            client.plain_login(f"{name}@example.com", self.PASSWORD)
            yield client

    def deliver(self, name, *mails, **options):
        with self.client(name) as client:
            for mail in mails:
                client.append(
                    "INBOX", mail if isinstance(mail, bytes) else mail.as_bytes(), **options
                )
