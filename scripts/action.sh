#!/usr/bin/env bash
# The steps of action.yml. Inputs arrive in variables, so that no shell reads them as code.
set -euo pipefail
home=$RUNNER_TEMP/kind-e2e

prepare() {
  cd "$GITHUB_ACTION_PATH"
  digest() { find "$@" -type f -print0 | LC_ALL=C sort -z | xargs -0 cat | git hash-object --stdin; }
  {
    echo "sources=$(digest Cargo.toml Cargo.lock build.rs e2e.schema.json kind-configs scripts src suites)"
    echo "pins=$(digest scripts/pins.toml)"
  } >>"$GITHUB_OUTPUT"
  rm -rf "$home/artifacts"
  # Ubuntu's defaults forbid the network namespaces of trials, and leave too few inotify instances for four nodes.
  if [ "${RUNNER_ENVIRONMENT:-}" = github-hosted ] && [ "${RUNNER_OS:-}" = Linux ]; then
    sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0 fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=524288
  fi
}

install() {
  if [ ! -x "$home/bin/kind-e2e" ]; then
    cd "$GITHUB_ACTION_PATH"
    rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    cargo=(cargo)
    if ! rustc --version | grep -qF " $rust."; then
      rustup toolchain install "$rust" --profile minimal --no-self-update
      cargo=(rustup run "$rust" cargo)
    fi
    "${cargo[@]}" install --locked --path . --root "$home" --target-dir "$home/build" --bin kind-e2e
  fi
  echo "$home/bin" >>"$GITHUB_PATH"
}

run() {
  export E2E_CACHE_DIR=${E2E_CACHE_DIR:-$home/cache}
  if [ -n "$INPUT_MERGE" ]; then
    # A single artifact is downloaded into the folder itself.
    [ -e "$home/parts/report.json" ] && parts=("$home/parts") || parts=("$home"/parts/*)
    exec "$home/bin/kind-e2e" report --artifacts "$home/artifacts" "${parts[@]}"
  fi
  case $INPUT_ONLY_NEW in true | false) ;; *) echo 'error: the input only-new is "true" or "false"' >&2 && exit 2 ;; esac
  words=(run)
  if [ -n "$INPUT_PREVIOUS" ]; then
    words+=("--previous=$INPUT_PREVIOUS")
    [ "$INPUT_ONLY_NEW" = false ] || words+=(--only-new)
    # actions/checkout leaves a shallow clone. If this fetch does not help, the command says what would.
    if [ "$(git rev-parse --is-shallow-repository)" = true ] && ! git rev-parse --quiet --verify --end-of-options "$INPUT_PREVIOUS^{commit}" >/dev/null; then
      git fetch --quiet --depth=1 --end-of-options origin "${INPUT_PREVIOUS#origin/}" && words[1]=--previous=$(git rev-parse FETCH_HEAD)
    fi
  fi
  # xargs splits at blanks and follows quotes, and expands nothing.
  printf '%s' "$INPUT_ARGS" | xargs printf '%s\0' >"$home/args"
  while IFS= read -r -d '' word; do [ -z "$word" ] || words+=("$word"); done <"$home/args"
  exec "$home/bin/kind-e2e" "${words[@]}" --artifacts "$home/artifacts"
}

summarize() {
  if [ -e "$home/artifacts/summary.md" ]; then
    cat "$home/artifacts/summary.md"
  else
    printf '## kind-e2e: failed\n\nIt has written no report. The log of this job says why.\n'
  fi >>"$GITHUB_STEP_SUMMARY"
}

case $1 in
prepare) prepare ;;
install) install ;;
run) run ;;
summarize) summarize ;;
esac
