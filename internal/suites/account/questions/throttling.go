package questions

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/retry"
)

const (
	mebibyte = 1 << 20
	// quotaRest lets a shard's quotas recover fully from the calls before.
	quotaRest = 2 * time.Second
)

func isThrottle(err error) bool {
	code := awscall.Code(err)
	return code == "ProvisionedThroughputExceededException" || code == "ThrottlingException" ||
		code == "LimitExceededException"
}

// tally counts the calls that were made and those that were throttled.
type tally struct{ calls, throttled int }

// offer starts so many calls a second for d, however long each takes.
func offer(ctx context.Context, perSecond int, d time.Duration, call func(n int) error) (tally, error) {
	interval := time.Second / time.Duration(perSecond)
	results := make([]error, max(d/interval, 1))
	var calling sync.WaitGroup
	began := time.Now()
	for n := range results {
		if retry.Sleep(ctx, time.Until(began.Add(time.Duration(n)*interval))) != nil {
			break
		}
		calling.Go(func() { results[n] = call(n) })
	}
	calling.Wait()
	counts := tally{calls: len(results)}
	for _, err := range results {
		if isThrottle(err) {
			counts.throttled++
		} else if err != nil {
			return counts, err
		}
	}
	return counts, ctx.Err()
}

func (in *inquiry) throttling(ctx context.Context) error {
	s, err := in.createStream(ctx, 1)
	if err != nil {
		return err
	}
	for range 10 {
		if _, err := s.put(ctx, mebibyte-1); err != nil { // the key is the last byte
			return err
		}
		if err := retry.Sleep(ctx, 1100*time.Millisecond); err != nil { // a shard takes 1 MiB a second
			return err
		}
	}
	// Replies at the tip are empty, so asking for them shows the throttle without adding to it.
	tip, err := s.iterator(ctx, latest)
	if err != nil {
		return err
	}
	readTip := func(int) error {
		_, err := s.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: tip}, withoutRetries)
		return err
	}
	for _, records := range []int32{1, 4, 10} {
		size, err := s.readOldest(ctx, records)
		if err != nil {
			return err
		}
		replied := time.Now()
		var refused int
		var admitted time.Time
		if err := await(ctx, readInterval, func() (bool, error) {
			admitted = time.Now()
			if err := readTip(0); !isThrottle(err) {
				return true, err
			}
			refused++
			return false, nil
		}); err != nil {
			return err
		}
		in.found("after %.0f MiB: %d calls refused, then one admitted at %s", float64(size)/mebibyte, refused, rounded(admitted.Sub(replied)))
	}

	if err := retry.Sleep(ctx, quotaRest); err != nil {
		return err
	}
	counts, err := offer(ctx, 20, 5*time.Second, readTip)
	if err == nil {
		in.found("of %d calls in 5s, %d were admitted; 25 or more means that refused calls do not count", counts.calls, counts.calls-counts.throttled)
	}
	return err
}

// readOldest returns the size of the first reply that has records.
func (s *stream) readOldest(ctx context.Context, limit int32) (size int, err error) {
	if err := retry.Sleep(ctx, quotaRest); err != nil {
		return 0, err
	}
	iterator, err := s.iterator(ctx, oldest)
	if err != nil {
		return 0, err
	}
	err = await(ctx, readInterval, func() (bool, error) {
		if iterator == nil {
			return false, errors.New("an open shard has ended")
		}
		out, err := s.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: iterator, Limit: &limit})
		if err != nil {
			return false, err
		}
		for _, record := range out.Records {
			size += len(record.Data)
		}
		iterator = out.NextShardIterator
		return size > 0, nil
	})
	return size, err
}
