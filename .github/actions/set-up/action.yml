name: Set up
description: Rust, Go, micromamba, and their caches
inputs:
  cache-key:
    description: Tells this job's programs from those of other jobs
    required: true
runs:
  using: composite
  steps:
    - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      shell: bash
    - uses: mamba-org/setup-micromamba@v3
      with:
        init-shell: none
    - uses: actions/setup-go@v6
      with:
        go-version-file: examples/go-operator/go.mod
        cache-dependency-path: examples/go-operator/go.sum
    - uses: Swatinem/rust-cache@v2
      with:
        shared-key: build
    - uses: actions/cache@v5
      with:
        path: ~/.cache/kind-e2e/store
        key: programs-${{ inputs.cache-key }}-${{ hashFiles('scripts/pins.toml') }}
    # With Ubuntu's default of 128 instances, the kubelets of a four-node cluster can fail to start.
    - run: sudo sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=524288
      shell: bash
