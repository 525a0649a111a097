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
		for name, e := range map[string]entry{
			"no key":            {Data: data},
			"an empty key":      {Data: data, PartitionKey: new("")},
			"only a hash key":   {Data: data, ExplicitHashKey: new("1")},
			"a long key":        {Data: data, PartitionKey: new(strings.Repeat("k", 257))},
			"a signed hash key": {Data: data, PartitionKey: key, ExplicitHashKey: new("+1")},
			"an empty hash key": {Data: data, PartitionKey: key, ExplicitHashKey: new("")},
		} {
			_, err := s.client.PutRecord(t.Context(), &kinesis.PutRecordInput{
				StreamName: s.name, Data: e.Data, PartitionKey: e.PartitionKey, ExplicitHashKey: e.ExplicitHashKey,
			})
			assert.True(t, isRefusal(err), "PutRecord with %s: %v", name, err)
			batch := []entry{{Data: data, PartitionKey: key}, e}
			_, err = s.client.PutRecords(t.Context(), &kinesis.PutRecordsInput{StreamName: s.name, Records: batch})
			assert.True(t, isRefusal(err), "PutRecords with %s: %v", name, err)
		}
		assert.Empty(t, s.get(s.iterator(shard0, trimHorizon), 10).Records)
	})
}
