name: Nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read

jobs:
  version:
    name: ${{ matrix.provider }} ${{ matrix.k8s }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {provider: kind, k8s: "1.30"}
          - {provider: kind, k8s: "1.31"}
          - {provider: kind, k8s: "1.34"}
          - {provider: bare, k8s: "1.9.8"}
          - {provider: bare, k8s: "1.15.0"}
          - {provider: bare, k8s: "1.15.4"}
          - {provider: bare, k8s: "1.30.3"}
          - {provider: bare, k8s: "1.31.4"}
          - {provider: bare, k8s: "1.34.3"}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the upgrade starts from the last release
      - uses: ./.github/actions/set-up
        with:
          cache-key: ${{ matrix.provider }}-${{ matrix.k8s }}
      - run: make e2e ARGS='--include-ignored --audit-gates --fail-if-all-skipped'
        env:
          E2E_PROVIDER: ${{ matrix.provider }}
          E2E_K8S: ${{ matrix.k8s }}
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: results-${{ matrix.provider }}-${{ matrix.k8s }}
          path: target/e2e
          if-no-files-found: error

  runner:
    name: The runner's nightly tests (${{ matrix.tests }})
    runs-on: ubuntu-24.04
    # On two cores, all of these tests take over an hour.
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        tests: ["soak::", "--skip soak::"]
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/set-up
        with:
          cache-key: runner
      # Chromium is run in a user namespace with no network.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: JUNIT_SCHEMA=$(scripts/nightly-tools.sh) cargo test --locked --test runner -- --ignored ${{ matrix.tests }}

  macos:
    name: Type check for macOS
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/set-up
        with:
          cache-key: macos
      - run: make macos

  semver:
    name: The public API of the last release
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: ./.github/actions/set-up
        with:
          cache-key: semver
      - run: make semver

  vm:
    name: Virtual machine (${{ matrix.lane }})
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # The guest and its node image are built from Debian's packages, by root on Debian.
    container:
      image: rust:1.95-trixie
      options: --privileged --volume /root/.cache
    strategy:
      fail-fast: false
      matrix:
        lane: [docker, podman, remote]
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: make vm LANES=${{ matrix.lane }}
        env:
          E2E_CACHE_DIR: /root/.cache/kind-e2e
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: vm-${{ matrix.lane }}
          path: target/vm/reports

  grid:
    needs: version
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/set-up
        with:
          cache-key: grid
      - uses: actions/download-artifact@v7
        with:
          pattern: results-*
          path: results
      - run: cargo run --locked --bin kind-e2e -- report results/* --artifacts merged
      - if: always()
        run: cat merged/summary.md >>"$GITHUB_STEP_SUMMARY"
      - name: Say so if a version's job failed, as it may have left no report
        if: ${{ always() && needs.version.result != 'success' }}
        run: |
          printf '\n**The job of at least one version failed. Its column may be missing.**\n' >>"$GITHUB_STEP_SUMMARY"
          exit 1
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: merged
          path: merged
