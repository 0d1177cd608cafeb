name: Operator, each night
on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:
permissions:
  contents: read

jobs:
  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        k8s: ["1.31", "1.34"]
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: OWNER/kind-e2e@COMMIT
        with:
          args: --provider bare --k8s ${{ matrix.k8s }} --shard ${{ matrix.shard }}/3 --coverage
          previous: v1.2.0 # your last release
          artifact-name: part-${{ matrix.k8s }}-${{ matrix.shard }}

  report:
    needs: e2e
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: OWNER/kind-e2e@COMMIT
        with:
          merge: part-*
