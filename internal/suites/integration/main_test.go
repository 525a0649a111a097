//go:build integration

package integration

import (
	"context"
	"flag"
	"log"
	"os"
	"testing"
	"time"

	"github.com/kinlease/kinlease/internal/suites/account"
	"github.com/kinlease/kinlease/internal/suites/localstack"
)

// These are flags, so that no stray environment variable can point the tests at AWS.
var (
	awsAccount = flag.String("aws-account", "", "the id of a real account to use; only for make test-aws, which removes what is created")
	awsRun     = flag.String("aws-run", "", "the id of the run on that account")
)

func TestMain(m *testing.M) {
	flag.Parse()
	use := useLocalStack
	if *awsAccount != "" {
		use = useAccount
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	b, err := use(ctx)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
	outsideBackends = []backend{b}
	m.Run()
}

// useLocalStack returns a backend that all tests share, so each names its streams and tables with uniqueName.
func useLocalStack(context.Context) (backend, error) {
	config, err := localstack.Config()
	if os.Getenv("KINLEASE_LOCALSTACK_PINNED") == "" {
		return backend{name: otherLocalStack, config: config}, err
	}
	return backend{name: localStack, config: config}, err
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
