package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease/internal/suites/account"
	"github.com/kinlease/kinlease/internal/suites/account/questions"
)

// printPlan's cost is at us-east-1's list prices: $0.015 for a shard-hour, and for a million
// units $0.625 to write and $0.125 to read. The hot partition keys use nearly all the units.
func printPlan(accountID string, cfg aws.Config, run account.Run, watch time.Duration) {
	fmt.Printf(`In account %s, region %s, at %s, this will create and then remove:
  at most %d provisioned Kinesis streams of 1 to 4 shards, a few with a fan-out consumer
  at most %d on-demand DynamoDB tables
Every name begins with %s. Nothing else is touched.
That costs about US$1 at us-east-1's prices: an hour each of some 40 shards, 450,000 write units and 1,200,000 read units.
The questions watch for %s. Creating and removing add some minutes.
If this process is killed, remove what is left with:
  %s
`, accountID, cfg.Region, servers(cfg), len(run.Streams()), len(run.Tables()), run.ID, watch, removeCommand(accountID, cfg, run))
}

func removeCommand(accountID string, cfg aws.Config, run account.Run) string {
	return fmt.Sprintf("AWS_REGION=%s make test-aws ACCOUNT=%s REMOVE=%s", cfg.Region, strings.TrimSpace(accountID), run.ID)
}

// servers names who answers, so that an emulator's answers are not taken for AWS's.
func servers(cfg aws.Config) string {
	name := func(endpoint *string) string {
		if endpoint == nil {
			return "AWS"
		}
		return *endpoint
	}
	streams, tables := name(kinesis.NewFromConfig(cfg).Options().BaseEndpoint), name(dynamodb.NewFromConfig(cfg).Options().BaseEndpoint)
	if streams == tables {
		return streams
	}
	return streams + " and " + tables
}

// printAnswers fails if any is incomplete.
func printAnswers(cfg aws.Config, answers []questions.Answer) error {
	fmt.Printf("\nAnswers from %s, in %s:\n", servers(cfg), cfg.Region)
	unanswered := 0
	for _, answer := range answers {
		fmt.Printf("\n%s\n", answer.Question)
		for _, finding := range answer.Findings {
			fmt.Printf("  %s\n", finding)
		}
		if answer.Err != nil {
			fmt.Printf("  NOT ANSWERED: %v\n", answer.Err)
			unanswered++
		}
	}
	fmt.Printf("\nNot asked:\n  %s\n", strings.Join(questions.Unasked, "\n  "))
	if unanswered > 0 {
		return fmt.Errorf("%d of %d questions were not answered, for the causes shown above", unanswered, len(answers))
	}
	return nil
}
