// Package kpl reads and writes the aggregates of the Kinesis Producer Library:
// four magic bytes, a protobuf message, and the MD5 of that message.
package kpl

import (
	"bytes"
	"crypto/md5" //nolint:gosec // The format fixes the checksum, which protects no secret.
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

const magic = "\xf3\x89\x9a\xc2"

// Field numbers of the aggregate, of a record in it, and of a record's tag.
const (
	aggregateKey     protowire.Number = 1
	aggregateHashKey protowire.Number = 2
	aggregateRecord  protowire.Number = 3

	recordKeyIndex     protowire.Number = 1
	recordHashKeyIndex protowire.Number = 2
	recordData         protowire.Number = 3
	recordTag          protowire.Number = 4

	tagKey protowire.Number = 1
)

// Record is one user record of an aggregate.
type Record struct {
	Key  string
	Data []byte
}

// Aggregate is one that has been checked.
type Aggregate struct {
	Len     int // user records
	message []byte
	keys    []string
}

// Open reports false if data is anything but a sound aggregate with at least one record.
func Open(data []byte) (a Aggregate, ok bool) {
	end := len(data) - md5.Size
	if end <= len(magic) || string(data[:len(magic)]) != magic {
		return a, false
	}
	if a.message = data[len(magic):end]; checksum(a.message) != [md5.Size]byte(data[end:]) {
		return a, false
	}
	// A table may follow the records that use it, so indexes are checked last.
	var lastKey, lastHashKey, hashKeys uint64
	var usesHashKeys bool
	f := fields{rest: a.message}
	for f.next() {
		switch {
		case f.isBytes(aggregateKey):
			a.keys = append(a.keys, string(f.bytes))
		case f.isBytes(aggregateHashKey):
			hashKeys++
		case f.isBytes(aggregateRecord):
			r, ok := parseRecord(f.bytes)
			if !ok {
				return a, false
			}
			a.Len++
			lastKey, lastHashKey, usesHashKeys = max(lastKey, r.keyIndex), max(lastHashKey, r.hashKeyIndex), usesHashKeys || r.hasHashKey
		}
	}
	return a, !f.malformed && a.Len > 0 && lastKey < uint64(len(a.keys)) && (!usesHashKeys || lastHashKey < hashKeys)
}

// From yields the user records from an index on, with their indexes. Each has a
// copy of its data, so that one which is kept does not hold on to the aggregate.
func (a Aggregate) From(first int) iter.Seq2[int, Record] {
	return func(yield func(int, Record) bool) {
		index := -1
		for f := (fields{rest: a.message}); f.next(); {
			if !f.isBytes(aggregateRecord) {
				continue
			}
			r, _ := parseRecord(f.bytes) // Open has checked it
			if index++; index >= first && !yield(index, Record{a.keys[r.keyIndex], slices.Clip(bytes.Clone(r.data))}) {
				return
			}
		}
	}
}

// Pack makes an aggregate of records. Open refuses one made of no records.
func Pack(records []Record) []byte {
	var table, list, record []byte
	indexes := make(map[string]uint64)
	for _, r := range records {
		index, known := indexes[r.Key]
		if !known {
			index = uint64(len(indexes))
			indexes[r.Key] = index
			table = appendBytes(table, aggregateKey, []byte(r.Key))
		}
		record = appendVarint(record[:0], recordKeyIndex, index)
		record = appendBytes(record, recordData, r.Data)
		list = appendBytes(list, aggregateRecord, record)
	}
	return seal(append(table, list...))
}

func seal(message []byte) []byte {
	sum := checksum(message)
	return slices.Concat([]byte(magic), message, sum[:])
}

func checksum(message []byte) [md5.Size]byte {
	return md5.Sum(message) //nolint:gosec // See the import.
}

type wireRecord struct {
	keyIndex, hashKeyIndex uint64
	hasHashKey             bool
	data                   []byte
}

func parseRecord(message []byte) (wireRecord, bool) {
	var r wireRecord
	var hasKey, hasData bool
	f := fields{rest: message}
	for f.next() {
		switch {
		case f.isVarint(recordKeyIndex):
			r.keyIndex, hasKey = f.varint, true
		case f.isVarint(recordHashKeyIndex):
			r.hashKeyIndex, r.hasHashKey = f.varint, true
		case f.isBytes(recordData):
			r.data, hasData = f.bytes, true
		case f.isBytes(recordTag) && !validTag(f.bytes):
			return wireRecord{}, false
		}
	}
	return r, !f.malformed && hasKey && hasData
}

func validTag(message []byte) bool {
	hasKey := false
	f := fields{rest: message}
	for f.next() {
		hasKey = hasKey || f.isBytes(tagKey)
	}
	return !f.malformed && hasKey
}
