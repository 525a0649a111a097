package modules

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// issuer gives new credentials, valid for an hour, at every call.
type issuer struct{ issued int }

func (i *issuer) AssumeRole(context.Context, *sts.AssumeRoleInput, ...func(*sts.Options)) (*sts.AssumeRoleOutput, error) {
	i.issued++
	return &sts.AssumeRoleOutput{Credentials: &types.Credentials{
		AccessKeyId: new(strconv.Itoa(i.issued)), SecretAccessKey: new("unused"), SessionToken: new("unused"),
		Expiration: new(time.Now().Add(time.Hour)),
	}}, nil
}

// An SDK that waits for the expiry blocks every call until STS answers, heartbeats included.
func TestTheSDKRefreshesCredentialsBeforeTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(&issuer{}, "arn:aws:iam::000000000000:role/reader"))
		key := func() string {
			credentials, err := cache.Retrieve(t.Context())
			require.NoError(t, err)
			synctest.Wait() // for a refresh in the background
			return credentials.AccessKeyID
		}
		first := key()
		time.Sleep(58 * time.Minute)
		key()
		assert.NotEqual(t, first, key())
	})
}
