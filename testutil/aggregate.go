package testutil

import "github.com/kinlease/kinlease/internal/kinesis/kpl"

// UserRecord is one record inside a KPL aggregate.
type UserRecord struct {
	Key  string
	Data []byte
}

// Aggregate packs records as the Kinesis Producer Library does. Give the result
// to [Server.Put], whose key alone chooses the shard.
func Aggregate(records ...UserRecord) []byte {
	packed := make([]kpl.Record, len(records))
	for i, r := range records {
		packed[i] = kpl.Record(r)
	}
	return kpl.Pack(packed)
}
