name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    name: Lint, and test against kinesis-local, dynalite and PostgreSQL
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the released commit is built from history
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache-dependency-path: "**/go.sum"
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - run: .ci/run # installs promtool and PostgreSQL through sudo, if they are missing

  localstack:
    name: Test against LocalStack
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache-dependency-path: "**/go.sum"
      - name: Start LocalStack 4.14.0, as pinned in compose.yaml
        run: docker compose up --wait
      - run: make test
        env:
          LOCALSTACK_ENDPOINT: http://127.0.0.1:4566
      - if: failure()
        run: docker compose logs
