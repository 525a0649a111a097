// Package account lets tests use a real AWS account: it checks that the account is
// the one that was asked for, names what a run creates, and removes that afterwards.
package account

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

var accountID = regexp.MustCompile(`^\d{12}$`)

// Open returns the SDK's usual configuration, if its credentials belong to the account.
// Its only call is GetCallerIdentity, and without a well-formed id it makes none.
func Open(ctx context.Context, given string) (aws.Config, error) {
	id := strings.ReplaceAll(strings.TrimSpace(given), "-", "") // the console shows 1234-5678-9012
	if id == "" {
		return aws.Config{}, errors.New("no account is given: run `make test-aws ACCOUNT=ID`, with the id of the account to use")
	}
	if !accountID.MatchString(id) {
		return aws.Config{}, fmt.Errorf("%q is not an account id: give its 12 digits", given)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cfg, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return aws.Config{}, fmt.Errorf("load the AWS configuration (correct it, or set AWS_PROFILE): %w", err)
	}
	if cfg.Region == "" {
		return aws.Config{}, errors.New("no AWS region is set: set AWS_REGION")
	}
	identity, err := sts.NewFromConfig(cfg).GetCallerIdentity(ctx, nil)
	if err != nil {
		return aws.Config{}, fmt.Errorf("learn whose credentials these are (sign in, or set AWS_PROFILE): %w", err)
	}
	if actual := aws.ToString(identity.Account); actual != id {
		return aws.Config{}, fmt.Errorf("the credentials are for account %s, not %s: choose others with AWS_PROFILE, or correct ACCOUNT", actual, id)
	}
	return cfg, nil
}
