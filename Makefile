PREFIX ?= /usr/local
# Tools that .ci/install fetches live here, outside go.mod.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# A cache shared between checkouts replays findings under another checkout's paths.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
# Tests of Docker, sshd and chown need the machine's root. All traffic stays in the lab.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo) env "PATH=$(PATH)"
FUZZTIME ?= 10s

.PHONY: build install package tools test test-worker lint bench soak fuzz clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o . ./cmd/...

install: build
	install -D -m 755 -t $(DESTDIR)$(PREFIX)/bin $(notdir $(wildcard cmd/*))

package:
	packaging/build

tools:
	.ci/install

# LAB_STRICT makes a test fail where `go test` would skip it. Tests mostly wait, so more run than
# there are cores.
test: tools test-worker
	$(AS_ROOT) LAB_STRICT=1 go test -race -vet=off -count=1 -parallel 6 -timeout 12m $(ARGS) ./...

TYPESCRIPT := sdk/typescript

$(TYPESCRIPT)/node_modules: $(TYPESCRIPT)/package-lock.json | tools
	cd $(TYPESCRIPT) && npm ci --no-audit --no-fund && touch node_modules

test-worker: $(TYPESCRIPT)/node_modules
	cd $(TYPESCRIPT) && npm run build && npm run test:worker

# The build flags are those of the tests, so that each package is compiled once for both.
# "unused" does not know that go:wasmexport uses a function.
lint: tools $(TYPESCRIPT)/node_modules
	go vet -race ./...
	GOFLAGS="$$(go env GOFLAGS) -race" golangci-lint run ./...
	GOFLAGS="$$(go env GOFLAGS) -trimpath" GOOS=wasip1 GOARCH=wasm golangci-lint run --disable unused ./policy/wasm
	cd $(TYPESCRIPT) && npm run lint
	cd sdk/python && PATH=$(CURDIR)/.tools/python/bin:$$PATH sh -ec 'ruff check; ruff format --check; mypy'
	shellcheck packaging/build packaging/after-install packaging/before-remove .ci/run .ci/install .ci/fuzz

bench: tools
	$(AS_ROOT) go run ./bench $(ARGS)

soak:
	$(AS_ROOT) go run ./bench/soak $(ARGS)

fuzz:
	.ci/fuzz $(FUZZTIME)

clean:
	rm -rf $(notdir $(wildcard cmd/*)) dist .tools
