package kinlease

import (
	"crypto/md5" //nolint:gosec // Kinesis places keys by their MD5.
	"math/big"
)

// HashKeyRange is a shard's share of the keys. Start and End are decimal and
// inclusive, as Kinesis gives them.
type HashKeyRange struct{ Start, End string }

// Contains reports whether Kinesis puts records with this partition key in the range. It is
// wrong for records put with an explicit hash key, and for a stream that ignores keys.
// The zero range contains none.
func (r HashKeyRange) Contains(partitionKey string) bool {
	sum := md5.Sum([]byte(partitionKey)) //nolint:gosec // See the import.
	key := new(big.Int).SetBytes(sum[:])
	start, startOK := new(big.Int).SetString(r.Start, 10)
	end, endOK := new(big.Int).SetString(r.End, 10)
	return startOK && endOK && start.Cmp(key) <= 0 && key.Cmp(end) <= 0
}
