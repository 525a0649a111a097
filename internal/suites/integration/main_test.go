//go:build integration

package integration

import (
	"context"
	"flag"
	"log"
	"testing"
	"time"

	"github.com/kinlease/kinlease/internal/suites/account"
	"github.com/kinlease/kinlease/internal/suites/emulators"
)

// These are flags, so that no stray environment variable can point the tests at AWS.
var (
	awsAccount = flag.String("aws-account", "", "the id of a real account to use; only for make test-aws, which removes what is created")
	awsRun     = flag.String("aws-run", "", "the id of the run on that account")
)

// outside is shared by all tests, so each names its streams and tables with uniqueName. It is nil on a real account.
var outside *emulators.Servers

func TestMain(m *testing.M) {
	flag.Parse()
	use := useEmulators
	if *awsAccount != "" {
		use = useAccount
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	b, err := use(ctx)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
	if outside != nil {
		defer outside.Stop()
	}
	outsideBackends = []backend{b}
	m.Run()
}

func useEmulators(ctx context.Context) (b backend, err error) {
	if outside, err = emulators.Start(ctx); err != nil {
		return backend{}, err
	}
	if outside.LocalStack {
		return backend{name: localStack, config: outside.Config()}, nil
	}
	return backend{name: nodeServers, config: outside.Config()}, nil
}

func useAccount(ctx context.Context) (backend, error) {
	run, err := account.ParseRun(*awsRun)
	if err != nil {
		return backend{}, err
	}
	config, err := account.Open(ctx, *awsAccount)
	waitLimit, pollInterval = 5*time.Minute, 500*time.Millisecond
	return backend{name: realAccount, config: config, streams: run.SuiteStreams, tables: run.SuiteTables, apps: run.SuiteApps}, err
}
