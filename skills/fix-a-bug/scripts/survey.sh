#!/usr/bin/env bash
# Describes the repository in the current folder. Changes nothing.

echo "## Git"
if git rev-parse --git-dir >/dev/null 2>&1; then
    git --no-optional-locks status --short --branch | head -20
    git log --oneline -5 2>/dev/null
else
    echo "Not a git repository."
fi

echo "## Read first"
for file in AGENTS.md CLAUDE.md CONTRIBUTING* README*; do
    [[ -f $file ]] && echo "$file"
done

echo "## Likely test commands"
grep -qs '^test:' Makefile && echo "make test"
grep -qs '"test" *:' package.json && echo "npm test"
[[ -f Cargo.toml ]] && echo "cargo test"
[[ -f go.mod ]] && echo "go test ./..."
if [[ -f pyproject.toml ]] || compgen -G 'test*.py' >/dev/null || compgen -G 'tests/*.py' >/dev/null; then
    python=python3
    [[ -x .venv/bin/python ]] && python=.venv/bin/python
    if "$python" -c 'import pytest' 2>/dev/null; then
        echo "$python -m pytest -q"
    else
        echo "$python -m unittest discover"
    fi
fi
exit 0
