package tablestream

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	tabletypes "github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	sdk "github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// This file finds out which streams a table has. It asks the table wherever that will do,
// since every client starts here and DescribeStream allows only ten calls a second.

var (
	errNoStream     = errors.New("the table has no stream")
	errUnidentified = errors.New("the reply does not identify the stream")
)

// undated stands for the creation of a stream that has no time in its label or its description, as on LocalStack.
var undated = time.UnixMilli(1).UTC()

func (c *client) describe(ctx context.Context) (source.Description, error) {
	latest, isOn, err := c.latestStream(ctx)
	if c.ref.Label != "" {
		return c.describeARN(ctx, c.ref.String(), isOn && latest == c.ref.String())
	}
	// The stream of a table that has been deleted can still be read.
	followed := c.followed.Load()
	isGone := awscall.KindOf(err) == awscall.Missing
	switch {
	case followed != nil && (isGone || err == nil && !isOn && (latest == "" || latest == followed.FullARN())):
		return describeClosed(*followed), nil
	case err != nil:
		return source.Description{}, err
	case latest != "":
		return c.describeARN(ctx, latest, isOn)
	}
	streams, err := c.retainedStreams(ctx)
	if err != nil || len(streams) == 0 {
		return source.Description{}, cmp.Or(err, c.noStream())
	}
	newest := streams[0]
	for _, d := range streams {
		if d.Created.After(newest.Created) {
			newest = d
		}
	}
	return newest, nil
}

func describeClosed(s model.Stream) source.Description {
	return source.Description{ARN: s.ARN, Label: s.Label, Created: s.Created, Retention: retention, Closed: true}
}

func (c *client) noStream() error {
	table, _ := c.ref.Table()
	target := c.target("DescribeTable", "")
	target.IfMissing = "turn it on: `aws dynamodb update-table --table-name=" + table +
		" --stream-specification StreamEnabled=true,StreamViewType=NEW_AND_OLD_IMAGES`"
	return &awscall.Error{Target: target, Kind: awscall.Missing, Began: time.Now(), Err: errNoStream}
}

// latestStream returns no ARN for a table that names no stream.
func (c *client) latestStream(ctx context.Context) (arn string, isOn bool, err error) {
	name, _ := c.ref.Table()
	table, err := c.describeTable(ctx, cmp.Or(c.ref.ARN, name))
	kind := awscall.KindOf(err)
	if c.ref.ARN != "" && (kind == awscall.Invalid || kind == awscall.Missing) { // not every server takes an ARN
		named, namedErr := c.describeTable(ctx, name)
		if namedErr == nil && aws.ToString(named.TableArn) == c.ref.ARN {
			table, err = named, nil
		}
	}
	if err != nil {
		return "", false, err
	}
	isOn = table.StreamSpecification != nil && aws.ToBool(table.StreamSpecification.StreamEnabled)
	return aws.ToString(table.LatestStreamArn), isOn, nil
}

func (c *client) describeTable(ctx context.Context, nameOrARN string) (*tabletypes.TableDescription, error) {
	describe := func(ctx context.Context) (*tabletypes.TableDescription, error) {
		api, err := c.clients.ForTables(ctx)
		if err != nil {
			return nil, err
		}
		in := &dynamodb.DescribeTableInput{TableName: &nameOrARN}
		out, err := api.DynamoDB.DescribeTable(ctx, in, awscall.DynamoDB(c.via(api)))
		if err != nil || out.Table == nil {
			return nil, cmp.Or(err, errUnidentified)
		}
		return out.Table, nil
	}
	return awscall.Do(ctx, c.target("DescribeTable", ""), oneAttempt, describe)
}

// describeARN makes no call for a stream that is known to be on, unless its label is no time.
func (c *client) describeARN(ctx context.Context, arn string, isOn bool) (source.Description, error) {
	d := fromARN(arn)
	if isOn && !d.Created.IsZero() {
		return d, nil
	}
	began := time.Now()
	page, err := c.describeStream(ctx, &sdk.DescribeStreamInput{StreamArn: &arn, Limit: new(int32(1))}, leaderSpacing)
	if err != nil {
		return source.Description{}, err
	}
	d.Created = cmp.Or(d.Created, aws.ToTime(page.CreationRequestDateTime).Truncate(time.Millisecond), undated)
	d.Closed = page.StreamStatus == types.StreamStatusDisabled
	if d.Label == "" {
		return source.Description{}, c.target("DescribeStream", "").Failed(began, errUnidentified)
	}
	return d, nil
}

// fromARN dates a stream by its label, which AWS documents to be the stream's timestamp in ISO 8601.
func fromARN(arn string) source.Description {
	table, label, _ := strings.Cut(arn, "/stream/")
	created, _ := time.Parse("2006-01-02T15:04:05", strings.TrimSuffix(label, "Z"))
	created = created.Truncate(time.Millisecond)
	return source.Description{ARN: table, Label: label, Created: created, Retention: retention}
}

// successor also finds a stream that was turned on and off again while its predecessor was being read.
func (c *client) successor(ctx context.Context, of model.Stream) (next source.Description, found bool, err error) {
	next, err = c.describe(ctx)
	if err != nil || !next.Created.After(of.Created) {
		return source.Description{}, false, err
	}
	streams, err := c.retainedStreams(ctx)
	for _, d := range streams {
		if d.ARN == of.ARN && d.Created.After(of.Created) && d.Created.Before(next.Created) {
			next = d
		}
	}
	return next, err == nil, err
}

// retainedStreams returns none if the client may not ask, or the server cannot answer.
func (c *client) retainedStreams(ctx context.Context) (streams []source.Description, err error) {
	name, _ := c.ref.Table()
	in := &sdk.ListStreamsInput{TableName: &name}
	for {
		out, err := call(ctx, c, c.target("ListStreams", ""), in, (*sdk.Client).ListStreams)
		kind := awscall.KindOf(err)
		if kind == awscall.Denied || kind == awscall.Missing || kind == awscall.Invalid {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		for _, listed := range out.Streams {
			d, err := c.describeARN(ctx, aws.ToString(listed.StreamArn), false)
			if err != nil && awscall.KindOf(err) != awscall.Missing {
				return nil, err
			}
			if err == nil && (c.ref.ARN == "" || c.ref.ARN == d.ARN) {
				streams = append(streams, d)
			}
		}
		if aws.ToString(out.LastEvaluatedStreamArn) == "" {
			return streams, nil
		}
		in.ExclusiveStartStreamArn = out.LastEvaluatedStreamArn
	}
}
