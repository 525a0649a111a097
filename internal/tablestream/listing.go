package tablestream

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// DescribeStream allows ten calls a second. The leader makes under four, and usually one or two. That
// leaves a command, or a client that needs a shard which the plan does not describe, within half too.
const leaderSpacing, othersSpacing = 260 * time.Millisecond, 400 * time.Millisecond

// The leader's second attempt at a page is for an idle connection that was dropped, which it could meet in every
// survey. The others' attempts let a long listing get through.
const leaderAttempts, othersAttempts = 2, 4

// listingPace spaces one process's calls of DescribeStream. It is safe for concurrent use.
type listingPace struct {
	mu   sync.Mutex
	free time.Time
}

func (p *listingPace) wait(ctx context.Context, spacing time.Duration) error {
	p.mu.Lock()
	turn := model.Later(time.Now(), p.free)
	p.free = turn.Add(spacing)
	p.mu.Unlock()
	return retry.Sleep(ctx, time.Until(turn))
}

func (c *client) describeStream(ctx context.Context, in *sdk.DescribeStreamInput,
	spacing time.Duration,
) (*types.StreamDescription, error) {
	err := c.listings.wait(ctx, spacing)
	if err != nil {
		return nil, err
	}
	target := c.target("DescribeStream", "")
	began := time.Now()
	out, err := call(ctx, c, target, in, (*sdk.Client).DescribeStream)
	if err != nil {
		return nil, err
	}
	if out.StreamDescription == nil {
		return nil, target.Failed(began, errUnidentified)
	}
	return out.StreamDescription, nil
}

// query asks for the shards after an id, or for the children of a shard. The zero value asks for the first page.
type query struct{ after, parent string }

// shardPage is one reply of DescribeStream.
type shardPage struct {
	shards []model.Shard
	next   string // what the next page comes after; empty on the last
	closed bool   // the stream has been turned off
	// madeAfter is by the service's clock.
	madeAfter time.Time
}

var errPageRepeats = errors.New("the reply leads back to the page that was asked for")

func (c *client) listPage(ctx context.Context, stream model.Stream, q query, spacing time.Duration) (shardPage, error) {
	in := &sdk.DescribeStreamInput{StreamArn: new(stream.FullARN())}
	if q.after != "" {
		in.ExclusiveStartShardId = &q.after
	}
	if q.parent != "" {
		in.ShardFilter = &types.ShardFilter{Type: types.ShardFilterTypeChildShards, ShardId: &q.parent}
	}
	began := time.Now()
	out, err := c.describeStream(ctx, in, spacing)
	if err != nil {
		return shardPage{}, err
	}
	page := shardPage{
		next: aws.ToString(out.LastEvaluatedShardId), closed: out.StreamStatus == types.StreamStatusDisabled,
	}
	if page.next != "" && page.next == q.after {
		return shardPage{}, c.target("DescribeStream", "").Failed(began, errPageRepeats)
	}
	page.madeAfter, _ = c.clock.At(began)
	for _, listed := range out.Shards {
		if aws.ToString(listed.ShardId) != "" {
			page.shards = append(page.shards, c.fromListing(listed))
		}
	}
	return page, nil
}

func (c *client) fromListing(listed types.Shard) model.Shard {
	shard := model.Shard{ID: *listed.ShardId, Keyless: true}
	if aws.ToString(listed.ParentShardId) != "" {
		shard.Parents = []string{*listed.ParentShardId}
	}
	if listed.SequenceNumberRange != nil {
		// The library takes FirstSequence for a place before every record, and here the first record may have it.
		first := c.padding.strip(aws.ToString(listed.SequenceNumberRange.StartingSequenceNumber))
		shard.FirstSequence = preceding(first)
		shard.LastSequence = c.padding.strip(aws.ToString(listed.SequenceNumberRange.EndingSequenceNumber))
	}
	return shard
}

// highestSequence bounds a shard that must be closed, since it has children, but is listed as open.
var highestSequence = strings.Repeat("9", 40)

// tryPage asks again after a failure that may pass.
func (c *client) tryPage(ctx context.Context, stream model.Stream, q query, spacing time.Duration,
	attempts int,
) (shardPage, error) {
	for attempt := 1; ; attempt++ {
		page, err := c.listPage(ctx, stream, q, spacing)
		kind := awscall.KindOf(err)
		mayPass := kind == awscall.Transient || kind == awscall.Throttled
		if err == nil || !mayPass || attempt == attempts {
			return page, err
		}
	}
}

// list goes through every page.
func (c *client) list(ctx context.Context, stream model.Stream) ([]model.Shard, error) {
	var shards []model.Shard
	var q query
	for {
		page, err := c.tryPage(ctx, stream, q, othersSpacing, othersAttempts)
		if err != nil {
			return nil, err
		}
		shards = append(shards, page.shards...)
		if page.next == "" {
			return closeParents(shards), nil
		}
		q.after = page.next
	}
}

func closeParents(shards []model.Shard) []model.Shard {
	hasChild := map[string]bool{}
	for _, shard := range shards {
		for _, parent := range shard.Parents {
			hasChild[parent] = true
		}
	}
	for i, shard := range shards {
		if hasChild[shard.ID] && shard.LastSequence == "" {
			shards[i].LastSequence = highestSequence
		}
	}
	return shards
}

// timeInID returns when a shard seems to have been made, or zero. AWS does not document that
// an id holds a time, so the time never proves anything: it only makes other evidence more cautious.
func timeInID(shardID string, stream model.Stream, now time.Time) time.Time {
	const slack = time.Minute
	digits, _, _ := strings.Cut(strings.TrimPrefix(shardID, "shardId-"), "-")
	millis, err := strconv.ParseInt(digits, 10, 64)
	made := time.UnixMilli(millis)
	if err != nil || made.Before(stream.Created.Add(-slack)) || made.After(now.Add(slack)) {
		return time.Time{}
	}
	return made
}
