# Every task of the project. Rust and Go are all that they need: the other programs are built on first use.

IMAGE ?= disruption-guard:0.1.0
THREADS ?= 6
CARGO_TARGET_DIR ?= target

export CGO_ENABLED := 0
# The flags with which the local cluster is built, so that Go's build cache is shared.
GO_FLAGS := -gcflags=all=-dwarf=false

HOST = $(shell rustc --print host-tuple)
BINARY = $(abspath $(CARGO_TARGET_DIR))/$(HOST)/release/disruption-guard
ARCHIVE := $(abspath $(CARGO_TARGET_DIR))/image.tar
# With an explicit target, static linking reaches the program and spares the build scripts and macros.
STATIC = CARGO_BUILD_TARGET=$(HOST) RUSTFLAGS='-C target-feature=+crt-static'

RUN := cargo run --locked --quiet --bin
HELM = $$($(RUN) tools -- helm)
SCENARIOS := cargo test --locked --workspace --test scenarios --
CORE_SCENARIOS := $(SCENARIOS) --test-threads $(THREADS) budgets:: gitops::
GO_SOURCES = $(shell find e2e/tools -name '*.go')
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= $(notdir $(wildcard fuzz/seeds/*))
# The instrumentation that cargo-fuzz adds, less the sanitizers, which need a nightly compiler.
FUZZ_FLAGS := -Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)
GENERATED := crds/disruptionguard.yaml config/chart/files/crd.yaml config/default/install.yaml

.DEFAULT_GOAL := help
.PHONY: help demo cluster replay soak bench test test-matrix test-packaging fuzz lint generate check-generated \
	build binary image push tools

help: ## List the tasks; ARGS passes flags to demo, cluster, replay, soak and bench
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: build ## Replay a consolidation burst on two clusters, without and with a guard
cluster: build ## Leave a local cluster up, with Karpenter and the operator, to try with kubectl
replay: build ## Replay every incident with no protection, the usual advice and a guard
soak: build ## Run random faults against a cluster for 30 minutes
demo cluster replay soak:
	$(RUN) $@ -- $(ARGS)

bench: ## Measure the release build on files, on a generated model and on a large cluster
	$(STATIC) cargo build --locked --release --package disruption-guard --package disruption-guard-bench
	DISRUPTION_GUARD_BIN=$(BINARY) $(BINARY)-bench $(ARGS)

test: build tools ## Run the unit tests and the scenarios
	cargo test --locked --workspace --no-fail-fast -- --test-threads $(THREADS)

test-matrix: build ## Run the core scenarios on Karpenter 1.5, then on Kubernetes 1.34
	E2E_KARPENTER=1.5 $(CORE_SCENARIOS)
	E2E_KUBERNETES=1.34 $(CORE_SCENARIOS)

test-packaging: build ## Test the image and `cargo install`, which take release builds
	$(SCENARIOS) --test-threads 1 --ignored packaging::

fuzz: ## Fuzz each parser of FUZZ_TARGETS for FUZZ_SECONDS; needs a C++ compiler
	RUSTFLAGS='$(FUZZ_FLAGS)' cargo build --locked --manifest-path fuzz/Cargo.toml --target $(HOST) --target-dir fuzz/target
	for target in $(FUZZ_TARGETS); do mkdir -p fuzz/artifacts fuzz/corpus/$$target && \
		fuzz/target/$(HOST)/debug/$$target -max_total_time=$(FUZZ_SECONDS) -timeout=20 -print_final_stats=1 \
			-artifact_prefix=fuzz/artifacts/$$target- fuzz/corpus/$$target fuzz/seeds/$$target || exit; done

lint: ## Run rustfmt, clippy, gofmt, go vet and helm lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir $(CARGO_TARGET_DIR) --all-targets -- -D warnings
	@unformatted=$$(gofmt -l $(GO_SOURCES)) && test -z "$$unformatted" || { echo "run gofmt -w $$unformatted"; exit 1; }
	for package in $(sort $(dir $(GO_SOURCES))); do go -C $$package vet $(GO_FLAGS) . || exit; done
	$(HELM) lint --strict --kube-version 1.37.0 config/chart

generate: ## Write the CRD from its types, and config/default from the chart
	crd=$$(cargo run --locked --quiet --example crd) && printf '%s\n' "$$crd" > crds/disruptionguard.yaml
	cp crds/disruptionguard.yaml config/chart/files/crd.yaml
	$(HELM) template disruption-guard config/chart --namespace disruption-guard --no-hooks > config/default/install.yaml

check-generated: ## Fail if `make generate` changes anything
	@before=$$(cksum $(GENERATED)); $(MAKE) --no-print-directory generate || exit; \
	test "$$before" = "$$(cksum $(GENERATED))" || { echo "generated files were stale: commit them as they are now"; exit 1; }

build: ## Build the workspace for development
	cargo build --locked --workspace

binary: ## Build the static release binary
	$(STATIC) cargo build --locked --release --package disruption-guard

image: binary ## Build the image as target/image.tar, with no Docker daemon
	go -C e2e/tools/crane run $(GO_FLAGS) ./image $(BINARY) $(IMAGE) $(ARCHIVE)

push: ## Push that image as IMAGE=registry/name:tag, with the login that Docker would use
	go -C e2e/tools/crane run $(GO_FLAGS) github.com/google/go-containerregistry/cmd/crane push $(ARCHIVE) $(IMAGE)

tools: ## Build the local cluster's programs now, and not on first use
	$(RUN) tools
