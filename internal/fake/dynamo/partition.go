package dynamo

import (
	"math"
	"time"
)

// What AWS documents for one partition, in units a second.
const (
	PartitionReadUnits  = 3000
	PartitionWriteUnits = 1000
)

// meter names the reads or the writes of one partition key.
type meter struct {
	partition string
	writes    bool
}

// charge takes units from a partition key's bucket, which holds a second's worth.
// A call is refused only if the bucket is empty, so a large one can leave a debt.
func (db *DB) charge(t *table, m meter, units float64) error {
	rate := db.options.PartitionReadUnits
	if m.writes {
		rate = db.options.PartitionWriteUnits
	}
	if rate == 0 {
		return nil
	}
	now := time.Now()
	missing := max(t.fullAt[m].Sub(now), 0)
	if missing >= time.Second {
		return &apiError{code: "ProvisionedThroughputExceededException", message: "Throughput exceeds the current capacity of one partition of table " + t.TableName}
	}
	t.fullAt[m] = now.Add(missing + time.Duration(math.Ceil(units*float64(time.Second)/float64(rate))))
	return nil
}
