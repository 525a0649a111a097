package streams

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const describesPerSecond, listsPerSecond = 10, 5

func (s *Service) describeStream(r *Request) (object, error) {
	in := r.input
	st, err := s.streamByARN(in.StreamArn)
	switch {
	case err != nil:
		return nil, err
	case in.Limit < 0 || in.Limit > maxPageShards:
		return nil, refuse(codeValidation, "Limit must be from 1 to %d", maxPageShards)
	case !s.admit(&st.describes, describesPerSecond):
		return nil, refuse(codeThrottling, "Rate exceeded")
	}
	byParent := in.ShardFilter.Type != "" && !s.opts.IgnoreFilter
	shards := slices.DeleteFunc(s.listing(st), func(sh Shard) bool {
		return sh.ID <= in.ExclusiveStartShardID || byParent && sh.Parent != in.ShardFilter.ShardID
	})
	slices.SortFunc(shards, func(a, b Shard) int { return strings.Compare(a.ID, b.ID) })

	description := object{
		"StreamArn": st.arn(), "StreamLabel": st.label, "TableName": st.table, "StreamViewType": st.view,
		"KeySchema": st.keySchema, "CreationRequestDateTime": float64(st.created.UnixMilli()) / 1000,
		"StreamStatus": "ENABLED",
	}
	if !st.disabled.IsZero() {
		description["StreamStatus"] = "DISABLED"
	}
	limit := min(cmp.Or(in.Limit, maxPageShards), s.opts.PageShards)
	if len(shards) > limit {
		shards = shards[:limit]
		description["LastEvaluatedShardId"] = shards[limit-1].ID
	}
	page := []object{}
	for _, sh := range shards {
		page = append(page, encodeShard(sh))
	}
	description["Shards"] = page
	return object{"StreamDescription": description}, nil
}

func encodeShard(sh Shard) object {
	sequences := object{"StartingSequenceNumber": sh.FirstSequence}
	if !sh.Open() {
		sequences["EndingSequenceNumber"] = sh.LastSequence
	}
	encoded := object{"ShardId": sh.ID, "SequenceNumberRange": sequences}
	if sh.Parent != "" {
		encoded["ParentShardId"] = sh.Parent
	}
	return encoded
}

// listing returns the shards as DescribeStream shows them just now.
func (s *Service) listing(st *stream) (shards []Shard) {
	now := s.clock()
	for _, sh := range st.shards {
		unlisted := !sh.closed.IsZero() && s.hasExpired(sh.closed.Add(s.opts.ListedAfterExpiry))
		if unlisted || now.Sub(sh.opened) < s.listingDelay(sh) {
			continue
		}
		listed := s.describeShard(sh)
		if now.Sub(sh.closed) < s.opts.OpenAfterClose {
			listed.LastSequence = ""
		}
		shards = append(shards, listed)
	}
	if s.alterListing != nil {
		return slices.Clone(s.alterListing(st.table, shards))
	}
	return shards
}

func (s *Service) listingDelay(sh *shard) time.Duration {
	switch {
	case sh.secondChild:
		return s.opts.ChildDelay + s.opts.SiblingDelay
	case sh.parent != "":
		return s.opts.ChildDelay
	}
	return 0
}

func (s *Service) listStreams(r *Request) (object, error) {
	if !s.admit(&s.lists, listsPerSecond) {
		return nil, refuse(codeThrottling, "Rate exceeded")
	}
	var found []*stream
	for _, st := range s.streams {
		chosen := r.Table == "" || r.Table == st.table
		if chosen && !s.hasExpired(st.disabled) && st.arn() > r.input.ExclusiveStartStreamArn {
			found = append(found, st)
		}
	}
	slices.SortFunc(found, func(a, b *stream) int { return strings.Compare(a.arn(), b.arn()) })
	out := object{}
	limit := min(max(0, r.input.Limit), maxPageShards)
	limit = min(cmp.Or(limit, maxPageShards), s.opts.PageShards)
	if len(found) > limit {
		found = found[:limit]
		out["LastEvaluatedStreamArn"] = found[limit-1].arn()
	}
	page := []object{}
	for _, st := range found {
		page = append(page, object{"StreamArn": st.arn(), "StreamLabel": st.label, "TableName": st.table})
	}
	out["Streams"] = page
	return out, nil
}
