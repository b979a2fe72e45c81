name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    # The tests install Debian's packages.
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      # The tests of the Kubernetes front end get their servers from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
      - run: apt-get update && apt-get install --yes python3-venv
      - run: .ci/run
