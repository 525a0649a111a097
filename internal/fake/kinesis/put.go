package kinesis

import (
	"crypto/md5"
	"time"
	"unicode/utf8"
)

const (
	maxKeyLength  = 256
	maxPutRecords = 500
)

// Record is a record as a test writes it or reads it back.
type Record struct {
	// Key is the partition key. If it is empty, clients are sent none.
	Key string
	// Data is shared, not copied: it must not change once it has been put.
	Data []byte
	// Undated withholds the arrival time from clients.
	Undated bool
	// Sequence and Arrival are set by the Service.
	Sequence string
	Arrival  time.Time
}

// Put adds a record to the open shard that its key hashes to. Records without a
// key take turns on the open shards. Data is not copied, so one slice can back
// many records, and must not change afterwards.
func (s *Service) Put(name, key string, data []byte) (shard, sequence string, err error) {
	err = s.withStream(name, func(st *stream) error {
		sh, err := st.place(entry{PartitionKey: key, Data: data})
		if err == nil {
			shard, sequence = sh.id, sh.add(key, data, s.clock(), true)
		}
		return err
	})
	return shard, sequence, err
}

// PutToShard adds a record to an open shard, whatever its key hashes to.
func (s *Service) PutToShard(name, shardID string, r Record) (sequence string, err error) {
	err = s.withShard(name, shardID, func(sh *shard) error {
		if err := sh.mustBeOpen(); err != nil {
			return err
		}
		sequence = sh.add(r.Key, r.Data, s.clock(), !r.Undated)
		return nil
	})
	return sequence, err
}

// Records returns what a shard still holds, oldest first.
func (s *Service) Records(name, shardID string) (records []Record, err error) {
	err = s.withShard(name, shardID, func(sh *shard) error {
		records = make([]Record, 0, sh.end-sh.oldest)
		for position := sh.oldest; position < sh.end; position++ {
			r := sh.at(position)
			records = append(records, Record{
				Key: r.key, Data: r.data, Undated: !r.dated(),
				Sequence: sh.sequence(recordOffset(position)), Arrival: time.UnixMilli(r.arrival()),
			})
		}
		return nil
	})
	return records, err
}

// entry is a record as a client sends it.
type entry struct {
	Data            []byte
	PartitionKey    string
	ExplicitHashKey string
}

// place checks a record and chooses its shard.
func (st *stream) place(e entry) (*shard, error) {
	switch {
	case len(e.Data) > st.recordLimit:
		return nil, refuse(codeValidation, "A record in stream %s may have %d bytes, not %d.", st.name, st.recordLimit, len(e.Data))
	case utf8.RuneCountInString(e.PartitionKey) > maxKeyLength:
		return nil, refuse(codeValidation, "A partition key may have at most %d characters.", maxKeyLength)
	case e.ExplicitHashKey != "":
		h, err := parseHash(e.ExplicitHashKey)
		return st.open[st.owner(h)], err
	case e.PartitionKey == "" || st.distribution == "AUTO":
		st.keyless++
		return st.open[st.keyless%len(st.open)], nil
	}
	return st.open[st.owner(md5.Sum([]byte(e.PartitionKey)))], nil
}

type putResult struct {
	SequenceNumber string
	ShardID        string `json:"ShardId"`
}

// putEntries stores all of the entries or, if one is invalid, none.
func (s *Service) putEntries(st *stream, entries []entry) ([]putResult, error) {
	shards := make([]*shard, len(entries))
	for i, e := range entries {
		var err error
		if shards[i], err = st.place(e); err != nil {
			return nil, err
		}
	}
	now := s.clock()
	results := make([]putResult, len(entries))
	for i, e := range entries {
		results[i] = putResult{ShardID: shards[i].id, SequenceNumber: shards[i].add(e.PartitionKey, e.Data, now, true)}
	}
	return results, nil
}

func (s *Service) putRecord(st *stream, in *input) (Reply, error) {
	results, err := s.putEntries(st, []entry{in.entry})
	if err != nil {
		return Reply{}, err
	}
	return jsonReply(results[0]), nil
}

func (s *Service) putRecords(st *stream, in *input) (Reply, error) {
	if n := len(in.Records); n < 1 || n > maxPutRecords {
		return Reply{}, refuse(codeValidation, "PutRecords takes 1 to %d records, not %d.", maxPutRecords, n)
	}
	results, err := s.putEntries(st, in.Records)
	return jsonReply(object{"FailedRecordCount": 0, "Records": results}), err
}
