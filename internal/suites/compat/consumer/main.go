// Command consumer is a client of the mixed fleet. It is built against every
// release and the working tree, so it may use only the first release's API.
//
// It prints a line of JSON for each record and when it becomes the leader, and
// shuts down when its standard input closes. A line there, +STREAM or -STREAM, changes its streams.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"
	"time"

	"github.com/kinlease/kinlease"
)

// patience is long enough that a busy machine never looks like a crash or a stuck drain.
const patience = 2 * time.Minute

// event is either a record or the news of an election.
type event struct {
	Client           string
	Elected          bool
	Shard, Key, Data string `json:",omitempty"`
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: consumer STREAM CLIENT")
	}
	if err := consume(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func consume(stream, client string) error {
	consumer, err := kinlease.New("compat", stream, kinlease.WithClientName(client),
		kinlease.WithClientRecordMaxAge(patience), kinlease.WithDrainTimeout(patience),
		kinlease.WithShardCheckFrequency(200*time.Millisecond), kinlease.WithCommitFrequency(time.Second))
	if err != nil {
		return err
	}
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			if err := changeStreams(consumer, lines.Text()); err != nil {
				log.Fatal(err)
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
		return report(event{Client: client, Shard: r.ShardID, Key: r.PartitionKey, Data: string(r.Data)})
	})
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
