package dynamo

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/kinlease/kinlease/internal/model"
)

const (
	planID = "plan"
	nobody = "nobody" // stands in for the empty client id, which cannot be a map key

	maxPlanBytes = 399_000
	// bytesPerAttribute is at least the average of a stream's names, times and numbers.
	bytesPerAttribute = 34
)

// MaxShards is how many open shards one application may have. A plan for this
// many takes under half of DynamoDB's 400 KB item, which leaves room for a reshard.
const MaxShards = 20_000

// Plan reads the plan. An absent one is empty, with version 0.
func (s *Store) Plan(ctx context.Context) (model.Plan, error) {
	row, err := s.clients.get(ctx, planID)
	if err != nil {
		return model.Plan{}, err
	}
	f := s.clients.fields(row)
	p := model.Plan{Version: f.number("version"), Term: f.number("term"), Streams: map[string]model.StreamPlan{}}
	streams := f.nested("streams")
	for name := range streams.row {
		stream := streams.nested(name)
		planned := model.StreamPlan{
			Stream: decodeStream(stream), ReadUntil: stream.moment("read_until"), Awaited: stream.moment("awaited"),
			Shards: map[string]string{}, Closed: map[string]bool{},
		}
		for short := range strings.FieldsSeq(stream.text("closed")) {
			planned.Closed[expandShardID(short)] = true
		}
		for _, line := range stream.texts("fresh") {
			if words := strings.Fields(line); len(words) > 3 {
				planned.Fresh = append(planned.Fresh, model.Shard{ID: words[0], FirstKey: words[1], LastKey: words[2], FirstSequence: words[3], Parents: words[4:]})
			}
		}
		planned.Inherited = decodeInherited(stream)
		holders := stream.nested("shards")
		for holder := range holders.row {
			for short := range strings.FieldsSeq(holders.text(holder)) {
				planned.Shards[expandShardID(short)] = strings.TrimPrefix(holder, nobody)
			}
		}
		p.Streams[name] = planned
	}
	return p, *f.err
}

// WritePlan replaces the plan of version seen, unless a later term wrote that.
func (s *Store) WritePlan(ctx context.Context, p model.Plan, seen int64) error {
	streams, size := item{}, 0
	for name, planned := range p.Streams {
		byHolder := map[string][]string{}
		var closed []string
		for _, shard := range slices.Sorted(maps.Keys(planned.Shards)) {
			holder := cmp.Or(planned.Shards[shard], nobody)
			byHolder[holder] = append(byHolder[holder], shortenShardID(shard))
			if planned.Closed[shard] {
				closed = append(closed, shortenShardID(shard))
				size += len(shortenShardID(shard)) + 1
			}
		}
		holders := item{}
		for holder, shards := range byHolder {
			list := strings.Join(shards, " ")
			holders[holder] = text(list)
			size += len(holder) + len(list) + 1
		}
		stream := streamAttributes(planned.Stream)
		stream["shards"] = &types.AttributeValueMemberM{Value: holders}
		if !planned.ReadUntil.IsZero() {
			stream["read_until"] = moment(planned.ReadUntil)
		}
		if !planned.Awaited.IsZero() {
			stream["awaited"] = moment(planned.Awaited)
		}
		if len(closed) > 0 {
			stream["closed"] = text(strings.Join(closed, " "))
		}
		var fresh []string
		for _, shard := range planned.Fresh {
			line := strings.Join(append([]string{shard.ID, shard.FirstKey, shard.LastKey, shard.FirstSequence}, shard.Parents...), " ")
			fresh, size = append(fresh, line), size+len(line)+10
		}
		if len(fresh) > 0 {
			stream["fresh"] = texts(fresh)
		}
		inherited, inheritedSize := inheritedAttribute(planned.Inherited)
		stream["inherited"] = inherited
		streams[name] = nested(stream)
		size += 2*len(name) + len(planned.ARN) + inheritedSize + bytesPerAttribute*len(stream)
	}
	if size > maxPlanBytes {
		return fmt.Errorf("the plan needs %d bytes and a DynamoDB item allows %d: "+
			"divide the streams among several applications, or run fewer clients", size, maxPlanBytes)
	}
	var e expression
	e.requireCounter("version", seen)
	if seen != 0 {
		e.require("term", "<=", number(p.Term))
	}
	err := s.clients.put(ctx, planID, "plan", item{
		"version": number(p.Version), "term": number(p.Term), "streams": &types.AttributeValueMemberM{Value: streams},
	}, &e)
	if !refused(err) {
		return err
	}
	stored, err := s.Plan(ctx)
	if err == nil && (stored.Version != p.Version || !stored.SameAs(p)) {
		return model.ErrPlanChanged
	}
	return err
}

// inheritedAttribute groups the shards by time, in Unix seconds. It also returns about how many bytes that takes.
func inheritedAttribute(inherited map[string]time.Time) (attribute types.AttributeValue, size int) {
	byTime := map[string][]string{}
	for _, shard := range slices.Sorted(maps.Keys(inherited)) {
		seconds := strconv.FormatInt(inherited[shard].Unix(), 10)
		byTime[seconds] = append(byTime[seconds], shortenShardID(shard))
	}
	groups := item{}
	for seconds, shards := range byTime {
		list := strings.Join(shards, " ")
		groups[seconds] = text(list)
		size += len(seconds) + len(list) + 1
	}
	return optional(inherited != nil, nested(groups)), size
}

func decodeInherited(stream fields) map[string]time.Time {
	if !stream.has("inherited") {
		return nil
	}
	inherited := map[string]time.Time{}
	groups := stream.nested("inherited")
	for key := range groups.row {
		seconds, err := strconv.ParseInt(key, 10, 64)
		if err != nil {
			stream.malformed("inherited")
		}
		for short := range strings.FieldsSeq(groups.text(key)) {
			inherited[expandShardID(short)] = time.Unix(seconds, 0).UTC()
		}
	}
	return inherited
}

const shardIDLayout = "shardId-%012d"

// shortenShardID turns "shardId-000000000042" into "42". An id of another shape
// is kept whole, behind a mark.
func shortenShardID(id string) string {
	n, err := strconv.ParseUint(strings.TrimPrefix(id, "shardId-"), 10, 64)
	if err != nil || fmt.Sprintf(shardIDLayout, n) != id {
		return "=" + id
	}
	return strconv.FormatUint(n, 10)
}

func expandShardID(short string) string {
	if n, err := strconv.ParseUint(short, 10, 64); err == nil {
		return fmt.Sprintf(shardIDLayout, n)
	}
	return strings.TrimPrefix(short, "=")
}
