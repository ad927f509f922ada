# `test` and `build` need only Go and make. .ci/run installs the tools of the other targets.

GOLANGCI_LINT ?= golangci-lint
# For each fuzz target: a time, or a count such as 2000x.
FUZZ_TIME ?= 5s
DIST_TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: test test-cluster build cluster dist generate lint race fuzz bench bench-quick bench-cluster bench-copy soak soak-cluster screenshot

test:
	go test ./...

build:
	go build -o bin/tabletd ./cmd/tabletd

# These two need etcd and SeaweedFS's weed: on the path, or as $ETCD and $WEED.
test-cluster:
	scripts/test-cluster.sh

cluster: build
	go build -o bin/cluster ./scripts/cluster
	@bin/cluster bin/tabletd

# Needs git and dpkg-deb.
dist:
	scripts/dist.sh $(DIST_TARGETS)

# Needs the Thrift compiler 0.22, as $THRIFT or on the path.
generate:
	scripts/generate.sh
	cd deploy/grafana && go run .

lint:
	go vet -tags cluster ./...
	$(GOLANGCI_LINT) run ./...
	cd bench && go vet ./...
	cd bench && $(GOLANGCI_LINT) run ./...
	cd deploy/grafana && go vet ./...
	cd deploy/grafana && $(GOLANGCI_LINT) run ./...
	cd itest/browser && go vet -tags browser ./...
	cd itest/browser && $(GOLANGCI_LINT) run --build-tags browser ./...

race:
	go test -race -timeout 20m ./...

fuzz:
	scripts/fuzz.sh $(FUZZ_TIME)

bench:
	cd bench && go run .

bench-quick:
	cd bench && go run . -quick

# Needs etcd and weed, as test-cluster does.
bench-cluster:
	cd bench && go run . -cluster -out results-cluster.json

bench-copy:
	cd bench && go run . -copy -out results-copy.json

# Retakes the README's picture of the status page. Needs chromium on the path.
screenshot:
	cd itest/browser && go test -tags browser -count 1 -run TestPicture . -picture ../../docs/status.png

soak:
	go run ./cmd/tabletd stress soak $(SOAK_FLAGS)

# Needs etcd and weed, as test-cluster does.
soak-cluster:
	go run ./cmd/tabletd stress cluster $(SOAK_FLAGS)
