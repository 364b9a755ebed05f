# A target with a ## comment is listed by "make help".

GO            ?= go
GOLANGCI_LINT ?= golangci-lint
MVN           ?= mvn
PYTHON        ?= python3
FUZZTIME      ?= 3s
VERSION       ?= $(shell git describe --tags --always --dirty 2>/dev/null)
MODULES       := . $(patsubst %/go.mod,%,$(wildcard client/*/go.mod test/*/go.mod))

# The race detector needs cgo, even where that is off for other builds.
RACE_TEST := CGO_ENABLED=1 $(GO) test -race
RACE_PACKAGES = $$($(GO) list ./... | grep -v -e /test/ -e /simulation)
# These flags save a short run of the JVM half of its CPU time.
MAVEN := MAVEN_OPTS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' $(MVN) --batch-mode --quiet --file client/java/pom.xml
VENV  := client/python/.venv

.DEFAULT_GOAL := help
.PHONY: help build test race race-build vet lint lint-web browser redis kafka tunnels javascript java python conformance upgrade grpc otel systemd cross fuzz bench chaos mutants k8s lint-deploy install-check image release clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/soe
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/soe ./cmd/soe

test: ## Run the tests
	$(GO) test ./...

# This leaves out the simulations, which have one goroutine. Of the tests that start processes
# it runs the one with every fault, since the detector makes each of them several times slower.
race: ## Run the tests of concurrent code under the race detector
	$(RACE_TEST) -vet=off -timeout 15m -skip InAnySchedule $(RACE_PACKAGES)
	$(RACE_TEST) -vet=off -timeout 15m -run TestChaosViolatesNoGuarantee ./test/e2e

# This compiles what "race" runs, so that .ci/run can do that on spare CPU time.
race-build:
	CGO_ENABLED=1 $(GO) list -race -export -test -deps $(RACE_PACKAGES) ./test/e2e >/dev/null

vet: ## Run go vet on every module
	@set -e; for module in $(MODULES); do echo "vet $$module"; (cd $$module && $(GO) vet -tags k8s,redis,kafka,browser ./...); done

lint: ## Run golangci-lint on every module
	@set -e; for module in $(MODULES); do echo "lint $$module"; \
		(cd $$module && $(GOLANGCI_LINT) run --build-tags k8s --config '$(CURDIR)/.golangci.yml' ./...); done

lint-web: ## Check the console's JavaScript with ESLint and tsc (needs Node.js)
	npm ci --no-audit --no-fund --loglevel error
	npm run --silent lint

redis: ## Test the dispatcher against the redis-server on PATH
	$(RACE_TEST) -tags redis -count=1 -parallel 4 -run Redis ./cmd/soe/internal/dispatch/integration

kafka: ## Test the dispatcher against a real Kafka broker (Linux; needs Java 17 or later and Maven)
	$(GO) test -tags kafka -count=1 -run RealKafka ./cmd/soe/internal/dispatch/integration

tunnels: ## Run OpenSSH, PostgreSQL and Redis through tunnels while leaders are killed (Linux; ".ci/run tunnels" installs them)
	$(GO) test -count=1 -parallel 4 ./test/tunnels -tunnels
	$(GO) test -count=1 -run LeaveNothingBehind ./cmd/soe/internal/tunnel -connections 20000

browser: ## Test the console in Chromium (Linux)
	$(GO) test -tags browser -count=1 -timeout 15m ./test/browser

javascript: ## Lint client/js and test it in Node 22 or later and in Chromium (Linux)
	cd client/js && npm ci --no-audit --no-fund --loglevel error && npm run --silent lint && npm test --silent
	$(GO) test -count=1 -timeout 15m ./test/javascript -javascript

java: build ## Lint and test client/java, and use it outside the checkout (needs Java 17 or later and Maven)
	SOE_BIN='$(CURDIR)/bin/soe' $(MAVEN) --activate-profiles bench verify
	SOE_BIN='$(CURDIR)/bin/soe' test/install/java.sh

$(VENV)/installed: client/python/pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --editable 'client/python[dev]'
	touch $@

python: build $(VENV)/installed ## Lint and test client/python, and use it outside the checkout (needs Python 3.10 or later)
	cd client/python && .venv/bin/ruff check --config pyproject.toml . ../../test/bench/python
	cd client/python && .venv/bin/ruff format --check --config pyproject.toml . ../../test/bench/python
	cd client/python && .venv/bin/mypy
	cd client/python && SOE_BIN='$(CURDIR)/bin/soe' .venv/bin/pytest --quiet

conformance: $(VENV)/installed ## Certify the four clients, and show that the suite fails weakened ones (Linux; needs Node 22, Java and Python)
	$(MAVEN) --projects conformance --also-make package -DskipTests
	$(GO) test -count=1 ./test/conformance -conformance

upgrade: ## Check the upgrade from each release, and its clients and API (Linux; needs the git history)
	$(GO) test -count=1 -timeout 20m -v ./test/upgrade -upgrade

grpc: ## Run gRPC through a cluster while leaders are killed (Linux)
	cd test/grpc && $(GO) test -count=1 -parallel 3 .

otel: ## Test the OpenTelemetry middleware, which is a module of its own
	cd client/otelsoe && $(RACE_TEST) -count=1 ./...

systemd: ## Follow the systemd guide on three machines in namespaces (Linux, root; ".ci/run systemd" installs systemd)
	$(GO) test -count=1 -v ./test/systemd -systemd

# Above soetest, macOS builds the same files as Linux.
cross: ## Build for Windows and macOS
	CGO_ENABLED=0 GOOS=windows GOARCH=amd64 $(GO) build -gcflags 'all=-N -l' ./cmd/... ./client/... ./socket ./soetest
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 $(GO) build -gcflags 'all=-N -l' ./client/... ./socket ./soetest

fuzz: ## Run each fuzz target for FUZZTIME
	@set -e; for dir in $$($(GO) list -f '{{.Dir}}' ./...); do \
		for target in $$(cat "$$dir"/*_test.go 2>/dev/null | sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p'); do \
			echo "fuzz $$target"; \
			$(GO) test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s "$$dir"; \
		done; done

bench: ## Compare SOE with NATS, a bare relay and other tunnels; ARGS are passed on
	cd test/bench && $(GO) run . $(ARGS)

chaos: ## Break a real cluster under load (Linux); takes DURATION or TIMES, SEED, FAULTS, TLS=1 and ARGS
	$(GO) run ./test/chaos $(if $(DURATION),-duration '$(DURATION)') $(if $(TIMES),-times '$(TIMES)') $(if $(SEED),-seed '$(SEED)') \
		$(if $(FAULTS),-faults '$(FAULTS)') $(if $(TLS),-tls='$(TLS)') $(ARGS)

mutants: ## Break each failover rule in turn, and show that the simulation notices
	$(GO) run ./router/internal/simulation/mutants

k8s: ## Run the manifests against a real control plane (Linux, root; ".ci/run k8s" installs it)
	$(GO) test -tags k8s -count 1 -parallel 3 -v ./test/k8s

lint-deploy: ## Check the workflow, the alert rules and the compose file
	actionlint
	promtool test rules deploy/monitoring/alerts_test.yaml
	SOE_ADMIN_KEY=unused SOE_CLUSTER_KEY=unused docker-compose --file deploy/compose/compose.yaml config --quiet

install-check: ## Install from a clone and from an archive, and use the client from a new module
	test/install/check.sh

image: ## Build the container image soe:dev
	docker build --tag soe:dev --build-arg VERSION='$(VERSION)' .

release: ## Build archives for Linux, macOS and Windows in dist, with checksums
	rm -rf dist
	$(GO) run ./deploy/release -version '$(VERSION)'

clean: ## Remove what the other targets made
	rm -rf bin dist .tools node_modules $(VENV) client/java/target client/java/*/target test/bench/java/target
