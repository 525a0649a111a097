package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// Four of 32 shards come to carry half the bytes, and one client of four holds them all.
func TestBalanceByLoad(t *testing.T) {
	needFull(t)
	const shards, clients, mean = 32, 4, 14.0
	for name, evenFor := range map[string]time.Duration{"from idle": 0, "from even": 2 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig.Run(t, shards, func(t *testing.T, r *rig.Rig) {
				var fleet []*rig.Client
				for i := range clients {
					fleet = append(fleet, r.New(fmt.Sprint("client-", i), kinlease.WithBalanceByLoad(),
						kinlease.WithClientRecordMaxAge(10*time.Second), kinlease.WithShardCheckFrequency(time.Second),
						kinlease.WithCommitFrequency(5*time.Second), kinlease.WithScanInterval(2*time.Second)).Go(discard))
				}
				r.Settle(shards)
				extra := map[string]int{}
				noise, data := rand.New(rand.NewPCG(1, 2)), make([]byte, 2<<10)
				load := func(d time.Duration) {
					for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(3 * time.Second) {
						for i := range shards {
							size := (1 + extra[kinesis.ShardID(i)]) * (160 + noise.IntN(81))
							_, err := r.Kinesis.PutToShard(rig.Stream, kinesis.ShardID(i), kinesis.Record{Key: "k", Data: data[:size]})
							require.NoError(t, err)
						}
					}
				}
				busiest := func() (most float64) {
					for _, c := range fleet {
						burden := 0
						for _, shard := range c.Status().Shards {
							burden += 1 + extra[shard.ShardID]
						}
						most = max(most, float64(burden)/mean)
					}
					return most
				}

				load(evenFor)
				for _, shard := range fleet[0].Status().Shards[:4] {
					extra[shard.ShardID] = 6
				}
				before, began := busiest(), time.Now()
				load(6 * time.Minute)
				after, moved, settled := busiest(), len(r.Moves(began)), time.Now()
				load(time.Hour)
				t.Logf("busiest client: %.2f times the mean, then %.2f after %d shards moved; %d moved in the next hour",
					before, after, moved, len(r.Moves(settled)))
				assert.LessOrEqual(t, after, 1.15)
				assert.Empty(t, r.Moves(settled))
			})
		})
	}
}
