package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
)

// The codes are not compared, as AWS does not document which of its two it gives.
func isRefusal(err error) bool {
	return slices.Contains([]string{invalidArgument, "ValidationException"}, errorCode(err))
}

func TestInvalidRecordsAreRefused(t *testing.T) {
	type entry = types.PutRecordsRequestEntry
	key, data := new("key"), []byte("x")
	conform(t, func(t *testing.T, b backend) {
		s := newTestStream(t, b, 1)
		for name, c := range map[string]struct {
			entry
			differs *difference
		}{
			"no key":            {entry{Data: data}, &absentPartitionKey},
			"only a hash key":   {entry{Data: data, ExplicitHashKey: new("1")}, &absentPartitionKey},
			"an empty key":      {entry{Data: data, PartitionKey: new("")}, nil},
			"a long key":        {entry{Data: data, PartitionKey: new(strings.Repeat("k", 257))}, nil},
			"a signed hash key": {entry{Data: data, PartitionKey: key, ExplicitHashKey: new("+1")}, nil},
			"an empty hash key": {entry{Data: data, PartitionKey: key, ExplicitHashKey: new("")}, &emptyHashKey},
		} {
			_, single := s.client.PutRecord(t.Context(), &kinesis.PutRecordInput{
				StreamName: s.name, Data: c.Data, PartitionKey: c.PartitionKey, ExplicitHashKey: c.ExplicitHashKey,
			})
			batch := []entry{{Data: data, PartitionKey: key}, c.entry}
			_, batched := s.client.PutRecords(t.Context(), &kinesis.PutRecordsInput{StreamName: s.name, Records: batch})
			for _, err := range []error{single, batched} {
				assert.Error(t, err, name)
				if c.differs != nil {
					b.expect(t, *c.differs, isRefusal(err))
				} else {
					assert.True(t, isRefusal(err), "%s: %v", name, err)
				}
			}
		}
		assert.Empty(t, s.get(s.iterator(shard0, trimHorizon), 10).Records)
	})
}
