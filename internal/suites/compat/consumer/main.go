// Command consumer is a client of the mixed fleet. It is built against every
// release and the working tree, so it may use only the first release's API.
//
// It prints a line of JSON for each record, each new watermark and when it becomes the leader, and shuts down
// when its standard input closes. A line there, +STREAM or -STREAM, changes its streams. Between
// the lines "hold" and "go", its handler waits.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
)

// patience is long enough that a busy machine never looks like a stuck drain.
const patience = 2 * time.Minute

// event is a record, a watermark or the news of an election.
type event struct {
	Client             string
	Elected            bool
	Shard, Key, Data   string    `json:",omitempty"`
	Arrival, Watermark time.Time `json:",omitzero"`
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: consumer STREAM CLIENT MAX_AGE")
	}
	maxAge, err := time.ParseDuration(os.Args[3])
	if err == nil {
		err = consume(os.Args[1], os.Args[2], maxAge)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func consume(stream, client string, maxAge time.Duration) error {
	consumer, err := kinlease.New("compat", stream, kinlease.WithClientName(client),
		kinlease.WithClientRecordMaxAge(maxAge), kinlease.WithDrainTimeout(patience),
		kinlease.WithShardCheckFrequency(200*time.Millisecond), kinlease.WithCommitFrequency(time.Second))
	if err != nil {
		return err
	}
	var held sync.RWMutex
	go reportWatermarks(consumer, stream, client)
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			switch line := lines.Text(); line {
			case "hold":
				held.Lock()
			case "go":
				held.Unlock()
			default:
				err := changeStreams(consumer, line)
				if err != nil {
					log.Fatal(err)
				}
			}
		}
		// The limit ends this process if the test has died, and its server with it.
		time.AfterFunc(patience, func() { log.Fatal("the shutdown did not finish") })
		_ = consumer.Shutdown(context.Background()) // Run has the result
	}()
	go func() {
		for !consumer.Status().Leader {
			time.Sleep(20 * time.Millisecond)
		}
		if err := report(event{Client: client, Elected: true}); err != nil {
			log.Fatal(err)
		}
	}()
	return consumer.Run(context.Background(), func(_ context.Context, r *kinlease.Record) error {
		held.RLock()
		defer held.RUnlock()
		return report(event{
			Client: client, Shard: r.ShardID, Key: r.PartitionKey, Data: string(r.Data), Arrival: r.ArrivalTime,
		})
	})
}

// reportWatermarks returns at once in a build of a release that has none.
func reportWatermarks(consumer any, stream, client string) {
	c, ok := consumer.(interface{ Watermark(string) time.Time })
	if !ok {
		return
	}
	var last time.Time
	for range time.Tick(20 * time.Millisecond) {
		watermark := c.Watermark(stream)
		if watermark.IsZero() || watermark.Equal(last) {
			continue
		}
		last = watermark
		err := report(event{Client: client, Watermark: watermark})
		if err != nil {
			log.Fatal(err)
		}
	}
}

// changeStreams panics in a build of the first release, which lacks the methods.
func changeStreams(consumer any, line string) error {
	c := consumer.(interface {
		AddStream(context.Context, string) error
		RemoveStream(context.Context, string) error
	})
	if line[0] == '+' {
		return c.AddStream(context.Background(), line[1:])
	}
	return c.RemoveStream(context.Background(), line[1:])
}

// report makes a single write, so that the lines of clients that append to one file do not mix.
func report(e event) error {
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(append(line, '\n'))
	return err
}
