// Package emulators gives tests a Kinesis and a DynamoDB that this project did not write.
//
// These are LocalStack if LOCALSTACK_ENDPOINT is set. Otherwise they are kinesis-local, which is
// LocalStack's Kinesis engine, and dynalite, installed with npm and started on loopback.
package emulators

import (
	"context"
	"fmt"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
)

// Servers is a running Kinesis and DynamoDB.
type Servers struct {
	KinesisURL, DynamoDBURL string
	// LocalStack is set if the servers were found through LOCALSTACK_ENDPOINT.
	LocalStack bool

	processes []*process
}

// Start returns servers that accept requests. The context bounds only installing and starting them.
// Servers that it started end with Stop, or with this process.
func Start(ctx context.Context) (*Servers, error) {
	if endpoint := os.Getenv("LOCALSTACK_ENDPOINT"); endpoint != "" {
		return &Servers{KinesisURL: endpoint, DynamoDBURL: endpoint, LocalStack: true}, nil
	}
	s := &Servers{}
	if err := s.startLocal(ctx); err != nil {
		s.Stop()
		return nil, fmt.Errorf("%w; the tests need Node.js 20 or later with npm, or LOCALSTACK_ENDPOINT set to a running LocalStack", err)
	}
	return s, nil
}

func (s *Servers) startLocal(ctx context.Context) error {
	dir, err := install(ctx)
	if err != nil {
		return err
	}
	if s.DynamoDBURL, err = s.launch(ctx, dir, dynalite); err != nil {
		return err
	}
	s.KinesisURL, err = s.launch(ctx, dir, kinesisLocal)
	return err
}

// Config returns a configuration with dummy credentials whose Kinesis and DynamoDB clients reach
// the servers. It takes nothing from the environment or from AWS profiles.
func (s *Servers) Config() aws.Config {
	return aws.Config{
		Region:      "us-east-1",
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
		ServiceOptions: []func(string, any){func(_ string, options any) {
			switch o := options.(type) {
			case *kinesis.Options:
				o.BaseEndpoint = aws.String(s.KinesisURL)
			case *dynamodb.Options:
				o.BaseEndpoint = aws.String(s.DynamoDBURL)
			}
		}},
	}
}

// Stop ends the processes that Start started, and waits for them.
func (s *Servers) Stop() {
	for _, p := range s.processes {
		p.stop()
	}
	s.processes = nil
}
