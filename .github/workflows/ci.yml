name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"] # onnxruntime has no wheel for 3.15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: requirements.lock
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  macos:
    runs-on: macos-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      # With CI unset, the tests that need Linux's sandboxes or a missing program skip.
      - run: env -u CI scripts/test

  compose:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up --detach --build --wait
      - name: Run a command in the sandbox
        run: |
          key=$(docker compose exec -T toolcrib cat data/operator.key)
          curl --fail-with-body -H "Authorization: Bearer $key" -d '{"command": "expr 40 + 2"}' \
            http://127.0.0.1:8000/profiles/coder/tools/bash | jq --exit-status '.result.stdout == "42\n"'
      - if: failure()
        run: docker compose logs
