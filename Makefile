GOLANGCI_LINT_VERSION := 2.15.0
ACTIONLINT_VERSION := 1.7.12

GO_BIN := $(or $(shell go env GOBIN),$(firstword $(subst :, ,$(shell go env GOPATH)))/bin)
export PATH := $(GO_BIN):$(PATH)
export AWS_EC2_METADATA_DISABLED := true

.PHONY: test lint lint-tools

# The integration tests install and start their own servers, unless LOCALSTACK_ENDPOINT is set.
test:
	go test -race -tags integration ./...

# Without env, some versions of make search the PATH they were started with.
lint: lint-tools
	env golangci-lint run --allow-parallel-runners ./...
	go vet -tags integration ./...
	env actionlint

lint-tools:
	@golangci-lint version --short 2>/dev/null | grep -qxE 'v?$(GOLANGCI_LINT_VERSION)' || \
		go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
	@actionlint -version 2>/dev/null | grep -qxE 'v?$(ACTIONLINT_VERSION)' || \
		go install github.com/rhysd/actionlint/cmd/actionlint@v$(ACTIONLINT_VERSION)
