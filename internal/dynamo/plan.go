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
	p := model.Plan{
		Version: f.number("version"), Term: f.number("term"), PausesVersion: f.number("pauses_version"),
		Streams: map[string]model.StreamPlan{},
	}
	streams := f.nested("streams")
	for name := range streams.row {
		p.Streams[name] = decodeStreamPlan(streams.nested(name))
	}
	return p, *f.err
}

func decodeStreamPlan(stream fields) model.StreamPlan {
	planned := model.StreamPlan{
		Stream: decodeStream(stream), ReadUntil: stream.moment("read_until"), Awaited: stream.moment("awaited"),
		Shards: decodeHolders(stream.nested("shards")), Seats: decodeHolders(stream.nested("seats")),
		Closed: map[string]bool{}, Paused: map[string]bool{}, Inherited: decodeInherited(stream),
		Rewind: decodeRewind(stream.nested("rewind")), Resetting: stream.flag("resetting"),
	}
	for _, id := range stream.shards("closed") {
		planned.Closed[id] = true
	}
	for _, id := range stream.shards("paused") {
		planned.Paused[id] = true
		planned.Shards[id] = ""
	}
	for _, line := range stream.texts("fresh") {
		words := strings.Fields(line)
		if len(words) > 3 {
			planned.Fresh = append(planned.Fresh, model.Shard{
				ID: words[0], FirstKey: words[1], LastKey: words[2], FirstSequence: words[3], Parents: words[4:],
			})
		}
	}
	for _, line := range stream.texts("described") {
		planned.Fresh = append(planned.Fresh, decodeKeyless(line))
	}
	return planned
}

// keylessLine writes an id, when the shard opened in Unix seconds, a sequence number and any parent. 0 is unknown.
func keylessLine(shard model.Shard) string {
	opened := strconv.FormatInt(max(0, shard.OpenedAfter.Unix()), 10)
	words := []string{shard.ID, opened, cmp.Or(shard.FirstSequence, "0")}
	return strings.Join(append(words, shard.Parents...), " ")
}

func decodeKeyless(line string) model.Shard {
	words := strings.Fields(line)
	if len(words) < 3 {
		return model.Shard{}
	}
	shard := model.Shard{ID: words[0], Keyless: true, FirstSequence: words[2], Parents: words[3:]}
	seconds, err := strconv.ParseInt(words[1], 10, 64)
	if err == nil && seconds > 0 {
		shard.OpenedAfter = time.Unix(seconds, 0).UTC()
	}
	return shard
}

// streamPlanAttribute also returns about how many bytes the attribute takes.
func streamPlanAttribute(planned model.StreamPlan) (attribute types.AttributeValue, size int) {
	// An earlier release's leader takes what is in "shards" to be readable, which a reset may make untrue.
	unpaused := maps.Clone(planned.Shards)
	maps.DeleteFunc(unpaused, func(id, _ string) bool { return planned.Paused[id] })
	holders, holdersSize := holdersAttribute(unpaused)
	seats, seatsSize := holdersAttribute(planned.Seats)
	inherited, inheritedSize := inheritedAttribute(planned.Inherited)
	closed := shardList(slices.Sorted(maps.Keys(planned.Closed)))
	paused := shardList(slices.Sorted(maps.Keys(planned.Paused)))
	size = holdersSize + seatsSize + inheritedSize + len(closed) + len(paused)
	var fresh, described []string
	for _, shard := range planned.Fresh {
		if shard.Keyless {
			line := keylessLine(shard)
			described = append(described, line)
			size += len(line) + 10
			continue
		}
		words := []string{shard.ID, shard.FirstKey, shard.LastKey, shard.FirstSequence}
		line := strings.Join(append(words, shard.Parents...), " ")
		fresh = append(fresh, line)
		size += len(line) + 10
	}
	stream := streamAttributes(planned.Stream)
	maps.Copy(stream, item{
		"shards": holders, "inherited": inherited, "rewind": rewindAttribute(planned.Rewind),
		"read_until": momentIfKnown(planned.ReadUntil), "awaited": momentIfKnown(planned.Awaited),
		"closed": optional(closed != "", text(closed)), "fresh": optional(len(fresh) > 0, texts(fresh)),
		"paused": optional(paused != "", text(paused)), "seats": optional(len(planned.Seats) > 0, seats),
		"resetting": optional(planned.Resetting, flag(true)),
		"described": optional(len(described) > 0, texts(described)),
	})
	attribute = nested(stream)
	return attribute, size + len(planned.ARN) + bytesPerAttribute*len(stream)
}

// holdersAttribute groups shards by their client. It also returns about how many bytes that takes.
func holdersAttribute(holders map[string]string) (attribute types.AttributeValue, size int) {
	byHolder := map[string][]string{}
	for _, shard := range slices.Sorted(maps.Keys(holders)) {
		holder := cmp.Or(holders[shard], nobody)
		byHolder[holder] = append(byHolder[holder], shard)
	}
	groups := item{}
	for holder, shards := range byHolder {
		list := shardList(shards)
		groups[holder] = text(list)
		size += len(holder) + len(list) + 1
	}
	return nested(groups), size
}

func decodeHolders(groups fields) map[string]string {
	holders := map[string]string{}
	for holder := range groups.row {
		for _, id := range groups.shards(holder) {
			holders[id] = strings.TrimPrefix(holder, nobody)
		}
	}
	return holders
}

// WritePlan replaces the plan of version seen, unless a later term wrote that.
func (s *Store) WritePlan(ctx context.Context, p model.Plan, seen int64) error {
	streams, size := item{}, 0
	for name, planned := range p.Streams {
		stream, streamSize := streamPlanAttribute(planned)
		streams[name] = stream
		size += 2*len(name) + streamSize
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
		"version": number(p.Version), "term": number(p.Term), "streams": nested(streams),
		"pauses_version": optional(p.PausesVersion > 0, number(p.PausesVersion)),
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
