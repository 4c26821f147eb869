"""The home folder, and what lies where in it."""

import filecmp
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from filelock import FileLock, ReadWriteLock, Timeout

from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import write_atomically

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the migrations and starter files inside the package; a checkout, beside it.
BUNDLED = PACKAGE / "_bundled" if (PACKAGE / "_bundled").is_dir() else PACKAGE.parents[1]
SCHEMAS = ["config/profile.schema.json", "config/settings.schema.json"]
"""For editors. They describe this release, so unlike the other starters they are replaced."""
STARTERS = [
    *(f"profiles/{name}.yaml" for name in ("assistant", "coder", "observer")),
    *(f"directives/{name}.md" for name in ("README", "shared", "assistant", "coder")),
    "skills/fix-a-bug/**/*",
    "config/settings.example.json",
    *SCHEMAS,
]
# Continuation documents, under data/. Users' are files only in an export, or an older home.
PROFILES_DOCUMENTS = "*/continuation.md"
USERS_DOCUMENTS = "*/u-*/continuation.md"
NOT_EXPORTED = ".not-exported"
"""A file beside the HOME of a user's server that gets a secret."""


def sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def _all_files_are_here(profile: str, user: str | None) -> None:
    """No lambda, since a home is pickled for each worker."""


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.profiles = self.root / "profiles"
        self.directives = self.root / "directives"
        self.skills = self.root / "skills"
        self.tools = self.root / "tools"
        self.config = self.root / "config"
        self.settings = self.config / "settings.json"
        self.data = self.root / "data"
        self.database = self.data / "toolcrib.db"
        self.operator_key = self.data / "operator.key"
        self.secret_key = self.data / "secret.key"
        self.database_note = self.data / ".database-elsewhere"
        """Exists once the home has been used with a database other than its own file."""
        self.restore_note = self.data / ".restore-unfinished"
        self.workspaces = self.root / "workspaces"
        self.claim_files: Callable[[str, str | None], None] = _all_files_are_here
        """Blocks, and raises ToolError if another replica has this owner's files."""

    @classmethod
    def find(cls, named: Path | None = None) -> "Home":
        here = Path.cwd() if Path("profiles").is_dir() else "~/.toolcrib"
        return cls(Path(named or os.environ.get("TOOLCRIB_HOME") or here))

    @property
    def database_url(self) -> str:
        return os.environ.get("TOOLCRIB_DATABASE_URL") or sqlite_url(self.database)

    @property
    def uses_own_database(self) -> bool:
        return unquote(self.database_url) == f"sqlite:///{self.database}"

    @property
    def lacks_database(self) -> bool:
        return not (os.environ.get("TOOLCRIB_DATABASE_URL") or self.database.exists())

    def profile_ids(self) -> set[str]:
        """Those that have a file, sound or not."""
        names = os.listdir(self.profiles) if self.profiles.is_dir() else []  # noqa: PTH208
        return {name.rpartition(".")[0] for name in names if name.endswith((".yaml", ".yml"))}

    def continuation(self, profile: str) -> Path:
        return self.data / profile / "continuation.md"

    def pausing_edits(self) -> FileLock:
        """While a backup holds this lock, no edit of a profile's continuation document starts."""
        # Open to all, since root may be the one to make it. Only the owner can enter data/.
        return FileLock(self.data / ".continuation.lock", timeout=30, mode=0o666)

    def prepare(self) -> None:
        """What comes before any use of the database: refuse a home whose data is not current."""
        if self.restore_note.exists():
            problem = f"A restore of {self.root} was cut off, so only part of it is there."
            raise ToolcribError(f"{problem} Run 'toolcrib restore' again.")
        if self.uses_own_database and self.database_note.exists():
            raise ToolcribError(
                "This home has moved to another database. Set TOOLCRIB_DATABASE_URL to it. "
                "To go back to SQLite, back that up, and restore it without the variable. "
                f"If the home never moved, delete {self.database_note}."
            )
        self._close_data()

    def _close_data(self) -> None:
        """Keep other system users out of data/, and so from every file in it."""
        self.data.mkdir(parents=True, exist_ok=True)
        with suppress(PermissionError):  # a volume that root owns, which `doctor` reports
            self.data.chmod(0o700)

    @contextmanager
    def occupied(self, *, alone: bool = False) -> Iterator[None]:
        """Any number of servers share a home. A restore or a vacuum needs it alone."""
        self._close_data()
        lock = ReadWriteLock(self.data / "home.lock", timeout=1, is_singleton=False)
        with closing(lock):
            try:
                lock.acquire_write() if alone else lock.acquire_read()
            except Timeout:
                wait = "Let the restore or vacuum end"
                advice = "A server is running on it: stop that" if alone else wait
                raise ToolcribError(f"{self.root} is in use. {advice} first.") from None
            if not alone:
                self.prepare()
                self.note_database()
            yield

    def note_database(self) -> None:
        """Remember where the database is, for a command that runs without the variable."""
        if self.uses_own_database:
            self.database_note.unlink(missing_ok=True)
        else:
            self.database_note.touch()

    def add_file(self, name: Path, source: Path, dry_run: bool = False) -> bool:
        """Copy a file to this place in the home, unless one is there. Returns whether none was."""
        path = self.root / name
        # A second spelling of a profile's file would break that profile.
        if path.exists() or (path.parent == self.profiles and path.stem in self.profile_ids()):
            return False
        is_private = path == self.settings or path.is_relative_to(self.data)
        if not dry_run:
            mode = 0o600 if is_private else source.stat().st_mode & 0o777 | 0o600
            write_atomically(path, source.read_bytes(), mode)
        return True

    def write_starters(self) -> list[Path]:
        """Returns the files that were missing, or out of date."""
        for name in SCHEMAS:
            if (path := self.root / name).exists() and not filecmp.cmp(path, BUNDLED / name):
                path.unlink()
        self.tools.mkdir(parents=True, exist_ok=True)
        found = (path for pattern in STARTERS for path in BUNDLED.glob(pattern) if path.is_file())
        names = sorted(path.relative_to(BUNDLED) for path in found)
        return [name for name in names if self.add_file(name, BUNDLED / name)]

    def start(self) -> None:
        """A home that has no profiles yet gets the starter files."""
        self.prepare()
        if not self.profiles.exists():
            self.write_starters()
