.PHONY: e2e test lint nightly

e2e:
	cargo test --locked --test e2e -- $(ARGS)

test:
	cargo test --locked

lint:
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps --lib --package kind-e2e
	git grep --untracked -lzE '^(#!/.*sh|# shellcheck shell=.*)$$' -- ':!*.md' | xargs -0 shellcheck --external-sources
	actionlint
