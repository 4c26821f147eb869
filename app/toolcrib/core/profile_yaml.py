"""Reading a profile's YAML, with each fault on its own line and a fix that applies."""

import re
from typing import Any

import yaml

from toolcrib.core.config import Source
from toolcrib.core.errors import ConfigError

# A word that starts a line and has no colon after it, or none with a space.
_NO_COLON = re.compile(
    r"""\s*(?:- +)?(?P<key>[\w*.-]+|"[^"]*")(?P<gap>:(?=[^\s/])|(?=\s|$)(?!\s*:))"""
)
_BLOCKS = ("policy", "memory", "directives", "tasks", "workspace", "email", "burst")
_FIXES = {
    "given twice": "Keep one of them",
    "a tag": "Put the whole value in quotes",
    "'\\t'": "Indent with spaces",
    "'`'": "Remove the code fence, or quote this value",
    "alias": 'Put a value that starts with "*" or "&" in quotes',
    "anchor": 'Put a value that starts with "*" or "&" in quotes',
    "unhashable": 'Put a value that holds "{" in quotes',
    "quoted scalar": "Close the quote",
    "flow sequence": 'Put commas between the items, and close the list with "]"',
    "flow mapping": 'Put commas between the keys, and close the mapping with "}"',
    "mapping values": 'Indent this line like its neighbours, and quote any text that holds ": "',
    "block": "Indent this line like its neighbours, and put quotes around a whole value or none",
}


class _Loader(yaml.SafeLoader):
    """Refuses what PyYAML reads in silence, and which could drop or invert a restriction."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = set()
        for key, _ in node.value:
            if str(key.value) in keys:
                problem = f"'{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            keys.add(str(key.value))
        return super().construct_mapping(node, deep)

    def scan_tag(self) -> Any:
        # `! seen(x)` would be read as `seen(x)`.
        if self.prefix(2) != "!!":
            problem = 'YAML reads a value that starts with "!" as a tag'
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        return super().scan_tag()


def parse(source: Source) -> Any:
    try:
        data = yaml.load(source.text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise (
            _odd_space(source) or _missing_colon(source, error) or _explained(source, error)
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # Not str(error) of a reader's fault: it quotes the text, which may hold a secret.
        problem = getattr(error, "reason", error)
        raise ConfigError(
            source.name, 1, f"{problem}. Fix the YAML, or quote that value."
        ) from None
    # A block whose only key has no colon is valid YAML: a text.
    for name in _BLOCKS if isinstance(data, dict) else ():
        under = rf"(?m)^{name}:(?:[ \t\r]*(?:#.*)?\n)+ +(\w+)"
        if isinstance(data.get(name), str) and (found := re.search(under, source.text)):
            line = source.text.count("\n", 0, found.end()) + 1
            raise ConfigError(source.name, line, _needs_colon(found[1]))
    return data


def _odd_space(source: Source) -> ConfigError | None:
    """Find a no-break space, as in text copied from a web page. YAML reads it as a letter."""
    if not (found := re.search(r"(?m)^[ -]*(?:[\w-]+:)?\xa0", source.text)):
        return None
    line = source.text.count("\n", 0, found.end()) + 1
    return ConfigError(source.name, line, "This line has a no-break space. Type a plain one.")


def _explained(source: Source, error: yaml.MarkedYAMLError) -> ConfigError:
    about = f"{error.problem} {error.context}"
    fix = next((fix for sign, fix in _FIXES.items() if sign in about), "Fix the YAML")
    # What was left open is at fault, and not the place where the parser gave up.
    is_open = "flow" in about or "quoted scalar" in about
    mark = (is_open and error.context_mark) or error.problem_mark
    return ConfigError(source.name, mark.line + 1 if mark else 1, f"{error.problem}. {fix}.")


def _missing_colon(source: Source, error: yaml.MarkedYAMLError) -> ConfigError | None:
    """Find the line that lacks a colon, by trying one on each. The parser fails only later."""
    if not isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError):
        return None
    failed_at = _line_of(error)
    lines = source.text.split("\n")
    found = ((at, _NO_COLON.match(line)) for at, line in enumerate(lines[: failed_at + 1]))
    suspects = [(at, match) for at, match in found if match and match["key"] != "-"]
    # Items of a list come last, as `- echo:` is valid too.
    suspects.sort(key=lambda each: (each[1][0].lstrip().startswith("-"), -each[0]))
    for at, match in suspects[:20]:
        cured = f"{lines[at][: match.end('key')]}: {lines[at][match.end() :]}"
        try:
            yaml.compose("\n".join([*lines[:at], cured, *lines[at + 1 :]]), _Loader)
        except yaml.MarkedYAMLError as later:
            if _line_of(later) <= failed_at + 1:
                continue
        return ConfigError(source.name, at + 1, _needs_colon(match["key"]))
    return None


def _needs_colon(key: str) -> str:
    # Only a plain word is quoted: the line may be a secret that was pasted there.
    shown = f"'{key}'" if re.fullmatch("[a-z_]{1,30}", key) else "the key"
    return f"A colon is missing. Put a colon and a space after {shown}."


def _line_of(error: yaml.MarkedYAMLError) -> int:
    return error.problem_mark.line if error.problem_mark else 0
