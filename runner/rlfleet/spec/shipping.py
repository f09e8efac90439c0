"""Choosing which files of a folder under `code` go into the snapshot, which others can read."""

import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

IGNORED = "Git ignores it"
_LINK, _SECRET, _SPECIAL = "it is a link", "it looks like a secret", "it is not a plain file"

_SECRET_NAMES = (
    *("*.env", "*.env.*", "*.envrc", "*netrc", "*pgpass", "*pypirc", "*htpasswd", "*kubeconfig*"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p8", "*.p12", "*.pfx"),
    *("*.ppk", "*.jks", "*.keystore", "*.keytab", "*.kdbx", "*.gpg", "*.ovpn"),
    *("*.tfstate*", "*.tfvars", "*credentials*", "*service?account*.json", "client_secret*"),
    *("secret", "secrets", "secret.*", "secrets.*", "*[._-]secret.*", "*[._-]secrets.*"),
    *("token", "token.txt", "token.json", "*[._-]token", "*[._-]token.txt"),
    *("*api?key*", "*apikey*", "passwd", "password", "password.*", "passwords.*"),
    *("key.txt", "*[._-]key.txt", "*private?key*", "env.local", "env.prod", "env.production"),
)
_ASSIGNED = (
    rb"((?i:secret|passw(or)?d|(api|access|secret)[_-]?key|token)|_PASS|_PWD)"
    rb"""["']?\]? *[:=] *"""
)
_RANDOM = rb"(?=[A-Za-z/+_!@-]*\d)(?=[\d/+_!@-]*[A-Za-z])[\w/+!@-]{12}"
_CREDENTIALS = (
    rb"-----BEGIN [A-Z ]*PRIVATE KEY|PuTTY-User-Key-File|client-key-data: *\S",
    rb"\b(AKIA|ASIA)[A-Z0-9]{16}\b|\bAIza[\w-]{35}\b|\bxox[abprs]-[\w-]{20}",
    rb"\b(gh[pousr]_|github_pat_|glpat-|hf_|sk-(ant-|proj-)?)(?=[a-z\d_-]*[A-Z])[A-Za-z\d]{20}",
    rb"\w://[\w.%-]+:[\w.%!~+*-]+@",
    _ASSIGNED + rb"""["']""" + _RANDOM,
)
_TELLTALES = (
    *(b"key", b"secret", b"passw", b"token", b"://", b"akia", b"asia", b"aiza", b"xox", b"sk-"),
    *(b"ghp_", b"gho_", b"ghu_", b"ghs_", b"ghr_", b"github_pat_", b"glpat-", b"hf_"),
    *(b"_pass", b"_pwd"),
)
"""Each pattern holds one. Looking for them first spares a large table the slow search."""
_IN_PYTHON = re.compile(b"|".join(_CREDENTIALS))
_ELSEWHERE = re.compile(b"|".join([*_CREDENTIALS, _ASSIGNED + _RANDOM]))  # quotes are optional

_Rules = list[tuple[Path, GitIgnoreSpec]]
"""Each with the folder that its patterns are relative to. The last has the final word."""


def survey(folder: Path, project: Path) -> Iterator[tuple[Path, str | None]]:
    """What lies in `folder`, but for hidden things, each with the reason if it is left out."""
    rules = _rules_above(_whole(folder), _whole(project))
    shipped, links = set(), []
    for path, why in _walk(folder, rules):
        if why == _LINK:
            links.append(path)
            continue
        shipped |= set() if why else {path.resolve()}
        yield path, why
    yield from (
        (link, None if Path(os.path.realpath(link)) in shipped else _LINK) for link in links
    )


def credential_line(path: str, data: bytes) -> int | None:
    """The number of the first line that looks like a key, a token or a password."""
    lower = data.lower()
    if not any(word in lower for word in _TELLTALES):
        return None
    found = (_IN_PYTHON if path.endswith(".py") else _ELSEWHERE).search(data)
    return data.count(b"\n", 0, found.start()) + 1 if found else None


def _walk(folder: Path, rules: _Rules) -> Iterator[tuple[Path, str | None]]:
    rules = rules + _rules_in(_whole(folder), folder / ".gitignore")
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if _is_ignored(path, rules):
            yield path, IGNORED
        elif _has_a_secrets_name(path):
            yield path, _SECRET
        elif path.is_symlink():
            yield path, _LINK
        elif path.is_dir():
            yield from _walk(path, rules)
        else:
            yield path, None if path.is_file() else _SPECIAL


def _has_a_secrets_name(path: Path) -> bool:
    """A module is wanted whatever its name, and is judged by what it holds."""
    is_module = path.suffix == ".py" or (path / "__init__.py").exists()
    return not is_module and any(fnmatch.fnmatch(path.name.lower(), each) for each in _SECRET_NAMES)


def _is_ignored(path: Path, rules: _Rules) -> bool:
    whole, slash = _whole(path), "/" * path.is_dir()
    verdicts = (
        patterns.check_file(whole.relative_to(base).as_posix() + slash).include
        for base, patterns in reversed(rules)
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _rules_above(folder: Path, project: Path) -> _Rules:
    """From the root of the repository, or else of the spec, down to `folder`."""
    root = next((each for each in folder.parents if (each / ".git").exists()), project)
    rules = _rules_in(root, root / ".git/info/exclude")
    for parent in reversed(folder.parents):
        rules += _rules_in(parent, parent / ".gitignore") if parent.is_relative_to(root) else []
    if not _is_ignored(folder, rules):
        return rules
    # It is listed by name, so what ignores it as a whole gives way.
    return [
        (
            base,
            GitIgnoreSpec(
                [
                    p
                    for p in spec.patterns
                    if not p.match_file(f"{folder.relative_to(base).as_posix()}/")
                ]
            ),
        )
        for base, spec in rules
    ]


def _rules_in(base: Path, file: Path) -> _Rules:
    if not file.is_file():
        return []
    lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
    return [(base, GitIgnoreSpec.from_lines(lines))]


def _whole(path: Path) -> Path:
    """Absolute, but by the links that it was named through."""
    return Path(os.path.abspath(path))  # noqa: PTH100
