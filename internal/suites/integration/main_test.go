//go:build integration

package integration

import (
	"context"
	"log"
	"testing"
	"time"

	"github.com/kinlease/kinlease/internal/suites/emulators"
)

// outside is shared by all tests, so each names its streams and tables with uniqueName.
var outside *emulators.Servers

func TestMain(m *testing.M) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	var err error
	outside, err = emulators.Start(ctx)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
	defer outside.Stop()

	name := nodeServers
	if outside.LocalStack {
		name = localStack
	}
	outsideBackends = []backend{{name: name, config: outside.Config()}}
	m.Run()
}
