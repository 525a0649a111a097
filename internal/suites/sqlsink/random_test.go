package sqlsink

import (
	"context"
	"database/sql/driver"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var seeds = flag.Int("seeds", 6, "how many random histories to run")

// history is a fleet that random faults befall. A seed fixes the faults, but not the goroutines' order.
type history struct {
	*world
	random   *rand.Rand
	fleet    []*client // running
	all      []*client
	open     []string // in the order of their hash keys
	restores []func()
}

func TestRandomHistoriesEndExact(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			scenario(t, newSQLite, 2, func(t *testing.T, w *world) {
				h := &history{world: w, random: rand.New(rand.NewPCG(uint64(seed), 0))}
				h.open = []string{rig.Shard0, rig.Shard1}
				h.play()
			})
		})
	}
}

func (h *history) play() {
	var dead deadLetters
	h.Options = []kinlease.Option{
		dead.option(), kinlease.WithBatch(1+h.random.IntN(10), 1<<20, 0), kinlease.WithScanInterval(time.Second),
	}
	if h.random.IntN(2) == 0 {
		h.Options = append(h.Options, rig.FanOut)
	}
	h.join()
	h.join()
	h.put(10)
	h.awaitExact(time.Minute)
	h.backUp()

	faults := []func(){
		h.replace, h.partition, h.outage, h.loseReplies, h.split, h.merge, h.backUp, h.restore, h.restore,
		h.rebuild, h.loseTables, h.badRecord,
	}
	for range 25 {
		h.put(h.random.IntN(3) * h.random.IntN(10))
		faults[h.random.IntN(len(faults))]()
		time.Sleep(time.Duration(h.random.IntN(4)*h.random.IntN(4000)) * time.Millisecond)
	}
	time.Sleep(mendLimit)
	h.awaitExact(10 * time.Minute)
	h.requireKeyOrder()
	for _, payload := range dead.All() {
		assert.Equal(h.T, "bad", payload)
	}
	for _, c := range h.all {
		assert.Empty(h.T, c.reported(kinlease.ReasonPossibleGap))
		assert.Empty(h.T, c.reported(kinlease.ReasonParked))
	}
}

func (h *history) join() {
	c := h.start(fmt.Sprint("client-", len(h.all)))
	h.fleet = append(h.fleet, c)
	h.all = append(h.all, c)
}

func (h *history) anyClient() *client { return h.fleet[h.random.IntN(len(h.fleet))] }

func (h *history) soon(f func()) {
	wait := time.After(time.Duration(h.random.IntN(20_000)) * time.Millisecond)
	h.Background(func(ctx context.Context) {
		select {
		case <-wait:
		case <-ctx.Done():
		}
		f()
	})
}

func (h *history) replace() {
	gone := h.anyClient()
	h.fleet = slices.DeleteFunc(h.fleet, func(c *client) bool { return c == gone })
	if h.random.IntN(2) == 0 {
		gone.kill()
	} else {
		gone.cancel()
	}
	h.join()
}

func (h *history) partition() { h.soon(h.anyClient().cutOff()) }

func (h *history) outage() {
	link := h.anyClient().link
	link.down.Store(true)
	h.soon(func() { link.down.Store(false) })
}

func (h *history) loseReplies() {
	link := h.anyClient().link
	link.onCommit.Store(new(func(_ context.Context, tx driver.Tx) error {
		return errors.Join(tx.Commit(), errUnreachable)
	}))
	h.soon(func() { link.onCommit.Store(nil) })
}

func (h *history) split() {
	i := h.random.IntN(len(h.open))
	low, high := h.Split(h.open[i])
	h.open = slices.Replace(h.open, i, i+1, low, high)
}

func (h *history) merge() {
	if len(h.open) > 1 {
		i := h.random.IntN(len(h.open) - 1)
		h.open = slices.Replace(h.open, i, i+2, h.Merge(h.open[i], h.open[i+1]))
	}
}

func (h *history) backUp() { h.restores = append(h.restores, h.db.backUp()) }

// restore may go forward too, to a backup from before an earlier restore.
func (h *history) restore() { h.restores[h.random.IntN(len(h.restores))]() }

func (h *history) badRecord() {
	_, _, err := h.Kinesis.Put(rig.Stream, fmt.Sprint("key-", h.random.IntN(keys)), []byte("bad"))
	require.NoError(h.T, err)
}
