// Command consumer is one process of a fleet. It prints a line of JSON for each record.
// It shuts down on SIGTERM, as on a deploy, and exits at once when its standard input closes.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/kinlease/kinlease"
)

// patience is long enough that a busy machine never looks like a crash or a stuck drain.
const patience = 2 * time.Minute

var (
	app    = flag.String("app", "", "the application")
	stream = flag.String("stream", "", "the stream")
	name   = flag.String("name", "", "this client's name")
	fanOut = flag.String("fan-out", "", "a fan-out consumer's name; empty for polling")
	maxAge = flag.Duration("max-age", patience, "the client record max age")
)

func main() {
	flag.Parse()
	go exitWithTheTest()
	err := consume()
	if err != nil {
		log.Fatal(err)
	}
}

func exitWithTheTest() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	log.Fatal("standard input has closed")
}

func consume() error {
	options := []kinlease.Option{
		kinlease.WithClientName(*name),
		kinlease.WithClientRecordMaxAge(*maxAge),
		kinlease.WithDrainTimeout(patience),
		kinlease.WithScanInterval(time.Second),
	}
	if *fanOut != "" {
		options = append(options, kinlease.WithEnhancedFanOut(*fanOut))
	}
	consumer, err := kinlease.New(*app, *stream, options...)
	if err != nil {
		return err
	}
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go func() {
		<-terminated
		_ = consumer.Shutdown(context.Background()) // Run has the result
	}()
	return consumer.Run(context.Background(), report)
}

// report makes a single write, so that the lines of processes that append to one file do not mix.
func report(_ context.Context, r *kinlease.Record) error {
	line := map[string]string{"Client": *name, "Shard": r.ShardID, "Number": string(r.Data)}
	return json.NewEncoder(os.Stdout).Encode(line)
}
