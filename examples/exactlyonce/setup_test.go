package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

const withoutPostgres = "Left out: the tests on PostgreSQL. Set KINLEASE_POSTGRES_URL, as .ci/with-postgres does."

var postgresURL = os.Getenv("KINLEASE_POSTGRES_URL")

func TestMain(m *testing.M) {
	if m.Run(); postgresURL == "" {
		fmt.Println(withoutPostgres)
	}
}

func onEachDatabase(t *testing.T, test func(t *testing.T, postgresURL string)) {
	t.Run("SQLite", func(t *testing.T) { test(t, "") })
	t.Run("PostgreSQL", func(t *testing.T) {
		if postgresURL == "" {
			t.Skip(withoutPostgres)
		}
		test(t, postgresURL)
	})
}

func open(t *testing.T, postgresURL string) *database {
	db, err := openDatabase(t.Context(), postgresURL)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.close()) })
	return db
}

// inEachSetting runs a test on each database, polling and with fan-out. Time is virtual, and stands
// still during a query. Batches are of 7, so that most positions lie inside an aggregate.
func inEachSetting(t *testing.T, test func(*testing.T, *bank)) {
	onEachDatabase(t, func(t *testing.T, postgresURL string) {
		for name, reading := range map[string]kinlease.Option{
			"polling": kinlease.WithScanInterval(time.Second),
			"fan-out": kinlease.WithEnhancedFanOut(app),
		} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(t, newBank(t, postgresURL, reading, kinlease.WithBatch(7, 1<<20, 0))) })
			})
		}
	})
}

// bank is a stage whose steps end the test if they fail.
type bank struct {
	*stage
	t *testing.T

	mu               sync.Mutex
	errors, releases []kinlease.Event
}

func newBank(t *testing.T, postgresURL string, options ...kinlease.Option) *bank {
	b := &bank{t: t}
	note := func(events *[]kinlease.Event) func(context.Context, kinlease.Event) {
		return func(_ context.Context, e kinlease.Event) {
			b.mu.Lock()
			defer b.mu.Unlock()
			*events = append(*events, e)
		}
	}
	var err error
	b.stage, err = newStage(open(t, postgresURL), append(options, kinlease.WithHooks(kinlease.Hooks{Error: note(&b.errors), Released: note(&b.releases)}))...)
	require.NoError(t, err)
	t.Cleanup(b.close)
	return b
}

func (b *bank) seen(events *[]kinlease.Event) []kinlease.Event {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(*events)
}

func (b *bank) start(name string, options ...kinlease.Option) *client {
	b.t.Helper()
	c, err := b.stage.start(b.t.Context(), name, options...)
	require.NoError(b.t, err)
	return c
}

func (b *bank) deposit() {
	b.t.Helper()
	require.NoError(b.t, b.stage.deposit())
}

func (b *bank) settle() {
	b.t.Helper()
	require.NoError(b.t, b.stage.settle(b.t.Context()))
}

func (b *bank) depositAndSettle() {
	b.t.Helper()
	b.deposit()
	b.settle()
}

func (b *bank) split() [2]string {
	b.t.Helper()
	children, err := b.server.Split(stream, firstShard)
	require.NoError(b.t, err)
	return children
}

func (b *bank) backUp() (restore func()) {
	b.t.Helper()
	undo, err := b.db.backUp(b.t.Context())
	require.NoError(b.t, err)
	return func() { require.NoError(b.t, undo()) }
}

func (b *bank) balances() map[string]int64 {
	b.t.Helper()
	balances, err := b.db.balances(b.t.Context())
	require.NoError(b.t, err)
	return balances
}

// expectExact also waits for longer than a takeover, in case a repeat is still to come.
func (b *bank) expectExact() {
	b.t.Helper()
	b.settle()
	time.Sleep(15 * time.Second)
	require.Equal(b.t, b.owed, b.balances())
}
