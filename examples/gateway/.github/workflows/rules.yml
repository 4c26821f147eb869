name: Rules
on: [pull_request]
permissions: {contents: read}

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # Set the repository's variable TOOLCRIB to the git URL or wheel that you serve.
      - run: pipx install "${{ vars.TOOLCRIB }}"
      - run: toolcrib test
