.PHONY: e2e test lint macos semver vm nightly bench docs

LANES = docker podman remote

e2e:
	cargo test --locked --test e2e -- $(ARGS)

test:
	tests/tools.sh cargo test --locked

lint:
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	@# --all-targets passes over a target with `test = false`.
	cargo clippy --locked --test e2e -- -D warnings
	@# The way a user builds it who picks a k8s-openapi version feature of their own.
	cargo clippy --locked --package kind-e2e --no-default-features --features k8s-openapi/earliest -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps --lib --workspace
	git grep --untracked -lzE '^(#!/.*sh|# shellcheck shell=.*)$$' -- ':!*.md' | xargs -0 shellcheck --external-sources
	actionlint
	@# With `uses: ./`, actionlint checks action.yml, and the inputs that the examples give it.
	for file in examples/workflows/*; do sed s,OWNER/kind-e2e@COMMIT,./, $$file | actionlint -stdin-filename .github/workflows/nightly.yml - || exit; done
	! gofmt -l examples tests | grep .
	for module in examples/go-operator tests/runner/projects/*/; do [ ! -e $$module/go.mod ] || CGO_ENABLED=0 go -C $$module vet ./... || exit; done
	ruff check --quiet --no-cache scripts tests
	mypy --strict --cache-dir=target/mypy scripts/pytest

macos:
	scripts/check-macos.sh

semver:
	scripts/check-semver.sh

vm:
	tests/vm/run.sh $(LANES)

nightly:
	scripts/nightly.sh

bench:
	cargo bench --locked --bench compare -- $(ARGS)

# Rewrites the generated files. `make test` fails while one is out of date.
docs:
	cargo run --locked --quiet --bin kind-e2e -- run --describe >target/cases.md
	mv target/cases.md docs/cases.md
	WRITE_CHECKS=1 WRITE_SCHEMA_TO=e2e.schema.json cargo test --locked --lib _is_current
