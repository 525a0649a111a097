// Package localstack holds the tests of what users do on LocalStack, through the public API and the built command.
// They need the build tag "integration" and a running LocalStack. This provides both:
//
//	make test-localstack
//
// A new case is a test that calls newApp, in the file for its subject.
package localstack

import (
	"errors"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

// Config returns a configuration for the LocalStack at LOCALSTACK_ENDPOINT, with dummy credentials.
// It takes nothing else from the environment or from AWS profiles.
func Config() (aws.Config, error) {
	endpoint := os.Getenv("LOCALSTACK_ENDPOINT")
	if endpoint == "" {
		return aws.Config{}, errors.New("LOCALSTACK_ENDPOINT is not set: run `make test-localstack`, which starts one")
	}
	return aws.Config{
		Region:       "us-east-1",
		Credentials:  credentials.NewStaticCredentialsProvider("test", "test", ""),
		BaseEndpoint: &endpoint,
	}, nil
}
