package scenarios

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const tooManyStreams = "at most 500 streams"

func tenantNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("tenant-", i))
	}
	return names
}

func TestWithStreamsKeepsTheLimit(t *testing.T) {
	_, err := kinlease.New(rig.App, rig.Stream, kinlease.WithStreams(tenantNames(499)...))
	require.NoError(t, err)
	_, err = kinlease.New(rig.App, rig.Stream, kinlease.WithStreams(tenantNames(499)...), kinlease.WithStreams("more"))
	assert.ErrorContains(t, err, tooManyStreams)
}

func TestAStreamGivenByNameAndByARNCountsOnceTowardsTheLimit(t *testing.T) {
	c, err := kinlease.New(rig.App, rig.Stream, kinlease.WithStreams(tenantNames(498)...))
	require.NoError(t, err)
	require.NoError(t, c.AddStream(t.Context(), arnOf(rig.Stream)))
	require.NoError(t, c.AddStream(t.Context(), "last"))
	require.NoError(t, c.AddStream(t.Context(), arnOf("last")))
	assert.ErrorContains(t, c.AddStream(t.Context(), "more"), tooManyStreams)
}

func TestConcurrentAdditionsFillTheLimitOnStreamsExactly(t *testing.T) {
	rig.SkipUnderRaceDetector(t)
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a", rig.SlowTimers(time.Minute)...)
		r.Until(time.Minute, "the client has joined", func() bool { return c.Status().Joined })
		var refusals rig.List[error]
		var adding sync.WaitGroup
		for _, name := range tenantNames(520) {
			require.NoError(t, r.Kinesis.CreateStream(name, 1))
			adding.Go(func() {
				err := c.AddStream(t.Context(), name)
				if err != nil {
					refusals.Add(err)
				}
			})
		}
		adding.Wait()
		assert.Len(t, c.Status().Streams, 500)
		require.Len(t, refusals.All(), 21)
		for _, err := range refusals.All() {
			assert.ErrorContains(t, err, tooManyStreams)
		}
	}, func(o *fake.Options) { o.Kinesis.NoQuotas = true })
}
