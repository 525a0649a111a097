// Package kpl reads and writes the aggregates of the Kinesis Producer Library:
// four magic bytes, a protobuf message, and the MD5 of that message.
package kpl

import (
	"crypto/md5" //nolint:gosec // The format fixes the checksum, which protects no secret.
	"slices"
	"strings"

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

// Unpack appends the user records of an aggregate to dst. Their payloads are
// parts of data, not copies. If data is anything but a sound aggregate with at
// least one record, Unpack returns dst as it was, and false.
func Unpack(dst []Record, data []byte) ([]Record, bool) {
	message, size, ok := open(data)
	if !ok {
		return dst, false
	}
	var few [16]string
	keys := slices.Grow(few[:0], size.keys)
	var text strings.Builder // One allocation holds every key.
	text.Grow(size.keyBytes)
	for f := (fields{rest: message}); f.next(); {
		if f.isBytes(aggregateKey) {
			start := text.Len()
			text.Write(f.bytes)
			keys = append(keys, text.String()[start:])
		}
	}
	dst = slices.Grow(dst, size.records)
	for f := (fields{rest: message}); f.next(); {
		if f.isBytes(aggregateRecord) {
			r, _ := parseRecord(f.bytes) // open has checked it.
			dst = append(dst, Record{Key: keys[r.keyIndex], Data: slices.Clip(r.data)})
		}
	}
	return dst, true
}

// IsAggregate reports whether Unpack would accept data.
func IsAggregate(data []byte) bool {
	_, _, ok := open(data)
	return ok
}

// Pack makes an aggregate of records. Unpack refuses one made of no records.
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

// open checks all of an aggregate, without allocating, and returns its message.
func open(data []byte) ([]byte, sizes, bool) {
	end := len(data) - md5.Size
	if end <= len(magic) || string(data[:len(magic)]) != magic {
		return nil, sizes{}, false
	}
	message := data[len(magic):end]
	if checksum(message) != [md5.Size]byte(data[end:]) {
		return nil, sizes{}, false
	}
	size, ok := measure(message)
	return message, size, ok
}

type sizes struct{ keys, keyBytes, hashKeys, records int }

func measure(message []byte) (sizes, bool) {
	var size sizes
	// A table may follow the records that use it, so indexes are checked last.
	var lastKey, lastHashKey uint64
	var usesHashKeys bool
	f := fields{rest: message}
	for f.next() {
		switch {
		case f.isBytes(aggregateKey):
			size.keys++
			size.keyBytes += len(f.bytes)
		case f.isBytes(aggregateHashKey):
			size.hashKeys++
		case f.isBytes(aggregateRecord):
			r, ok := parseRecord(f.bytes)
			if !ok {
				return sizes{}, false
			}
			size.records++
			lastKey = max(lastKey, r.keyIndex)
			lastHashKey = max(lastHashKey, r.hashKeyIndex)
			usesHashKeys = usesHashKeys || r.hasHashKey
		}
	}
	inTables := lastKey < uint64(size.keys) && (!usesHashKeys || lastHashKey < uint64(size.hashKeys)) //nolint:gosec // Counts are not negative.
	return size, !f.malformed && size.records > 0 && inTables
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
