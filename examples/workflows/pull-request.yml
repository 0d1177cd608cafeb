name: Operator
on: pull_request
permissions:
  contents: read

jobs:
  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: OWNER/kind-e2e@COMMIT
        with:
          args: --provider bare --budget 5m --coverage
          only-new: true
