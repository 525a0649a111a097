package simulation

import (
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/kinlease/kinlease"
)

// connect gives a client its way to the server. Most of a seed's CPU goes to the SDK's calls
// to DynamoDB, so in nine seeds of ten these leave out work that the server does not look at.
func (w *world) connect(name string) []kinlease.Option {
	cfg := w.server.Config(name)
	options := []kinlease.Option{kinlease.WithAWSConfig(cfg)}
	if w.seed%10 == 0 {
		return options
	}
	return append(options, kinlease.WithDynamoDBClient(dynamodb.NewFromConfig(cfg, func(o *dynamodb.Options) {
		o.HTTPSignerV4 = nameOnlySigner{}
	})))
}

// nameOnlySigner names the caller and signs nothing.
type nameOnlySigner struct{}

func (nameOnlySigner) SignHTTP(_ context.Context, c aws.Credentials, r *http.Request, _, _, _ string, _ time.Time, _ ...func(*v4.SignerOptions)) error {
	r.Header.Set("Authorization", "Credential="+c.AccessKeyID+"/date/region/service/aws4_request")
	return nil
}
