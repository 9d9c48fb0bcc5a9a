# Debian installs twemproxy in /usr/sbin, which is not on every user's PATH.
export PATH := $(PATH):/usr/sbin

GOLANGCI_LINT ?= golangci-lint
RELEASE ?= ef88627

.PHONY: help test servers lint build cross demo status bench soak generate compat

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  %-9s %s\n", $$1, $$2 }' Makefile

test: servers ## Run every module's tests with the race detector
	@scripts/each-module go test -race ./...

servers: ## Install the servers and the C compiler that the tests need, if any is missing
	@scripts/install-servers

lint: ## Run golangci-lint v2 on every module
	@scripts/each-module $(GOLANGCI_LINT) run --allow-parallel-runners ./...

build: ## Compile every module
	@scripts/each-module go build -o /dev/null ./...

cross: ## Compile without cgo for Linux, macOS, Windows and 32-bit
	@scripts/cross

demo: ## Run the catalogue example, on Redis if REDIS_URL is set, and on PostgreSQL if DATABASE_URL is
	@cd examples && go run ./catalog

status: ## Serve the catalogue example with traffic, to see its status page
	@cd examples && go run ./catalog -listen localhost:8080 -traffic

bench: ## Run the benchmarks against other caches, with hit ratios on the traces in TRACES=<directory>
	cd bench && go run . -traces "$(abspath $(TRACES))"

soak: servers ## Run the fault test for ten minutes
	go -C test test ./faults -run TestSoak -timeout 20m -v -soak 10m

generate: ## Regenerate the examples' generated code
	cd examples && go generate ./...

compat: ## Run the examples and the manual's samples of the last release against this tree
	@scripts/release-examples "$(RELEASE)"
