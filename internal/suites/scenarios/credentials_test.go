package scenarios

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const issuerFault = "the issuer is down"

// failingIssuer issues credentials until it is broken.
type failingIssuer struct {
	expiry time.Time
	broken atomic.Bool
}

func (i *failingIssuer) AssumeRole(
	context.Context, *sts.AssumeRoleInput, ...func(*sts.Options),
) (*sts.AssumeRoleOutput, error) {
	if i.broken.Load() {
		return nil, &smithy.OperationError{
			ServiceID: "STS", OperationName: "AssumeRole",
			Err: &smithy.GenericAPIError{Code: "ServiceUnavailable", Message: issuerFault},
		}
	}
	return &sts.AssumeRoleOutput{Credentials: &types.Credentials{
		AccessKeyId: new("a"), SecretAccessKey: new("unused"), SessionToken: new("unused"), Expiration: &i.expiry,
	}}, nil
}

// expiringConfig has credentials for ten minutes, after which the server refuses every call.
func expiringConfig(r *rig.Rig) (aws.Config, *failingIssuer) {
	issuer := &failingIssuer{expiry: time.Now().Add(10 * time.Minute)}
	r.Break(rig.Refusal("ExpiredTokenException"), func(fake.Call) bool { return time.Now().After(issuer.expiry) })
	config := r.Config("a")
	provider := stscreds.NewAssumeRoleProvider(issuer, "arn:aws:iam::000000000000:role/reader")
	config.Credentials = aws.NewCredentialsCache(provider)
	return config, issuer
}

func TestEveryRefusalOfExpiredCredentialsSaysWhyTheyWereNotRenewed(t *testing.T) {
	rig.Each(t, map[string]func(aws.Config) []kinlease.Option{
		"a configuration": func(config aws.Config) []kinlease.Option {
			return []kinlease.Option{kinlease.WithAWSConfig(config)}
		},
		"clients": func(config aws.Config) []kinlease.Option {
			return []kinlease.Option{
				kinlease.WithKinesisClient(awskinesis.NewFromConfig(config)),
				kinlease.WithDynamoDBClient(dynamodb.NewFromConfig(config)),
			}
		},
	}, func(t *testing.T, connect func(aws.Config) []kinlease.Option) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			config, issuer := expiringConfig(r)
			var warnings rig.List[string]
			config.Logger = logging.LoggerFunc(func(_ logging.Classification, format string, args ...any) {
				warnings.Add(fmt.Sprintf(format, args...))
			})
			r.Options = rig.SlowScans()
			r.AwaitHolding(r.Start("a", connect(config)...), 1)
			issuer.broken.Store(true)

			time.Sleep(time.Until(issuer.expiry))
			require.NotEmpty(t, warnings.All(), "nothing warned before the expiry")
			assert.Contains(t, warnings.All()[0], issuerFault)

			time.Sleep(30 * time.Second)
			assert.NotEmpty(t, r.ErrorsContaining("kinesis:"))
			assert.NotEmpty(t, r.ErrorsContaining("dynamodb:"))
			assert.Equal(t, r.ErrorsContaining("ExpiredTokenException"), r.ErrorsContaining(issuerFault))
		})
	})
}

func TestAStartWithStaleCredentialsSaysWhyTheyWereNotRenewed(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		config, issuer := expiringConfig(r)
		_, err := config.Credentials.Retrieve(t.Context())
		require.NoError(t, err)
		issuer.broken.Store(true)
		time.Sleep(time.Hour)
		assert.ErrorContains(t, r.Start("a", kinlease.WithAWSConfig(config)).Wait(time.Second), issuerFault)
	})
}

func TestAStartWithoutCredentialsNamesTheirProvider(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		config, issuer := expiringConfig(r)
		issuer.broken.Store(true)
		err := r.Start("a", kinlease.WithAWSConfig(config)).Wait(65 * time.Second)
		assert.ErrorContains(t, err, "STS: AssumeRole")
		assert.ErrorContains(t, err, issuerFault)
	})
}

func TestAWaitForCredentialsIsNotBlamedOnTheConnection(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		config := r.Config("a")
		working := config.Credentials
		var hung atomic.Bool
		config.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
			if hung.Load() {
				<-ctx.Done()
				return aws.Credentials{}, ctx.Err()
			}
			return working.Retrieve(ctx)
		})
		r.Put(1)
		r.Start("a", kinlease.WithKinesisClient(awskinesis.NewFromConfig(config)))
		r.AwaitAll(5 * time.Second)
		hung.Store(true)
		time.Sleep(7 * time.Second)
		reports := r.ErrorsContaining("kinesis:GetRecords")
		require.NotEmpty(t, reports)
		assert.Contains(t, reports[0], "timed out waiting for credentials")
	})
}
