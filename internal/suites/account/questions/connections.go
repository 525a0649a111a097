package questions

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease/internal/retry"
)

var idleTimes = []time.Duration{3 * time.Second, 7 * time.Second, 15 * time.Second, 30 * time.Second, time.Minute, 90 * time.Second}

// idleConnections asks for a stream and a table that do not exist, since any reply will do.
func (in *inquiry) idleConnections(ctx context.Context) error {
	cfg := in.config
	cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	pool, buildable := cfg.HTTPClient.(*awshttp.BuildableClient)
	if cfg.HTTPClient == nil {
		pool, buildable = awshttp.NewBuildableClient(), true
	}
	// Each service gets a pool of its own, in which only the server closes connections.
	ownPool := func() aws.Config {
		if buildable {
			cfg.HTTPClient = pool.WithTransportOptions(func(t *http.Transport) { t.IdleConnTimeout = 0 })
		}
		return cfg
	}
	kinesisClient, dynamoClient := kinesis.NewFromConfig(ownPool()), dynamodb.NewFromConfig(ownPool())
	services := []struct {
		name string
		call func(context.Context) error
	}{
		{"Kinesis", func(ctx context.Context) error {
			_, err := kinesisClient.ListShards(ctx, &kinesis.ListShardsInput{StreamName: &in.run.ID})
			return err
		}},
		{"DynamoDB", func(ctx context.Context) error {
			_, err := dynamoClient.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: &in.run.ID})
			return err
		}},
	}

	left := in.watch
	for _, idle := range idleTimes {
		if left -= idle; left < 0 {
			in.found("%s and more: not asked, as the watch is too short", idle)
			break
		}
		for _, service := range services {
			if err := service.call(ctx); !isNotFound(err) {
				return err
			}
		}
		if err := retry.Sleep(ctx, idle); err != nil {
			return err
		}
		for _, service := range services {
			outcome := reuse(ctx, service.call)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			in.found("%s after %s: %s", service.name, idle, outcome)
		}
	}
	return nil
}

func reuse(ctx context.Context, call func(context.Context) error) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var dialled atomic.Bool
	err := call(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectStart: func(string, string) { dialled.Store(true) }}))
	switch {
	case !isNotFound(err):
		return fmt.Sprint("the call failed: ", err)
	case dialled.Load():
		return "it had been closed, and the call used a new one"
	}
	return "yes"
}
