name: Pull request
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/set-up
        with:
          cache-key: check
      - run: .ci/run

  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the upgrade starts from the last release
      - uses: ./.github/actions/set-up
        with:
          cache-key: e2e
      - run: make e2e ARGS=--fail-if-all-skipped
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: e2e
          path: target/e2e
