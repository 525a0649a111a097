package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
)

// archiver gathers the records of all its shards into objects of JSON lines.
// A record is acknowledged only once its object is stored, so a crash loses none.
// It may archive some twice, which readers can tell by their positions.
type archiver struct {
	// upload stores one object, as S3's PutObject does. It may be called concurrently.
	upload   func(ctx context.Context, object []byte) error
	maxBytes int
	// maxWait must be well under the ack timeout.
	maxWait time.Duration

	mu      sync.Mutex
	object  bytes.Buffer
	records []*kinlease.Record
}

type line struct {
	Shard       string `json:"shard"`
	Sequence    string `json:"sequence"`
	SubSequence int    `json:"subSequence"`
	Data        []byte `json:"data"`
}

// uploadTimeout is under the drain timeout, so that a drain outlasts its flush.
const uploadTimeout = 15 * time.Second

func (a *archiver) run(ctx context.Context, stream string, options ...kinlease.Option) error {
	consumer, err := kinlease.New("archiver", stream, append(options,
		kinlease.WithManualCheckpointing(),
		// A shard that moves or ends waits for its acknowledgements: do not keep it waiting for maxWait.
		kinlease.WithHooks(kinlease.Hooks{Draining: func(context.Context, kinlease.Event) error { a.flush(); return nil }}),
	)...)
	if err != nil {
		return err
	}
	stopped := make(chan struct{})
	var timer sync.WaitGroup
	defer timer.Wait()
	defer close(stopped)
	timer.Go(func() {
		for tick := time.Tick(a.maxWait); ; a.flush() {
			select {
			case <-tick:
			case <-stopped:
				return
			}
		}
	})
	return consumer.Run(ctx, a.add)
}

func (a *archiver) add(_ context.Context, r *kinlease.Record) error {
	encoded, err := json.Marshal(line{r.ShardID, r.SequenceNumber, r.SubSequenceNumber, r.Data})
	if err != nil {
		return err
	}
	a.mu.Lock()
	a.object.Write(append(encoded, '\n'))
	a.records = append(a.records, r)
	full := a.object.Len() >= a.maxBytes
	a.mu.Unlock()
	if full {
		a.flush() // in the handler, so that slow uploads slow the reading and memory stays bounded
	}
	return nil
}

// flush takes no context from its caller: one shard's ends with that shard's
// lease, and the object has the records of others.
func (a *archiver) flush() {
	a.mu.Lock()
	object, records := a.object.Bytes(), a.records
	a.object, a.records = bytes.Buffer{}, nil
	a.mu.Unlock()
	if len(records) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), uploadTimeout)
	defer cancel()
	err := a.upload(ctx, object)
	for _, r := range records {
		if err == nil {
			r.Ack()
		} else {
			r.Fail(fmt.Errorf("upload: %w", err)) // Run stops, and the record comes again
		}
	}
}
