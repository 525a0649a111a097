package reply

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"unicode/utf8"

	"github.com/go-faster/jx"
	"github.com/segmentio/asm/base64"
)

// ones, times a byte, has that byte in each of a word's eight.
const ones = 0x0101010101010101

// scanUsual reads a record in the usual form: known members in any order, no
// white space, no nulls and no escapes. It returns the record's size in b,
// which starts with the opening brace. It may decode the data into free.
func (m *members) scanUsual(b, free []byte, times *timestamps) (int, bool) {
	const (
		arrival    = `"ApproximateArrivalTimestamp":`
		data       = `"Data":"`
		key        = `"PartitionKey":"`
		sequence   = `"SequenceNumber":"`
		encryption = `"EncryptionType":"`
	)
	for rest := b; len(rest) > 0; {
		rest = rest[1:] // The brace or a comma.
		var ok bool
		if len(rest) < 2 {
			break
		}
		switch initial := rest[1]; { // Comparing it first spares most calls.
		case initial == data[1] && hasPrefix(rest, data) && !m.hasData:
			if m.data, rest, ok = decodeToQuote(free, rest[len(data):]); !ok {
				// Decoding will find any escape or control character in it.
				m.base64, rest, ok = cutAtQuote(rest)
			}
			m.hasData = true
		case initial == key[1] && hasPrefix(rest, key):
			m.key, rest, ok = cutPlainString(rest[len(key):])
		case initial == sequence[1] && hasPrefix(rest, sequence):
			m.sequence, rest, ok = cutSequence(rest[len(sequence):])
		case initial == arrival[1] && hasPrefix(rest, arrival):
			m.arrival, rest, ok = times.cut(rest[len(arrival):])
		case initial == encryption[1] && hasPrefix(rest, encryption):
			_, rest, ok = cutPlainString(rest[len(encryption):])
		}
		if !ok || !hasPrefix(rest, ",") {
			return len(b) - len(rest) + 1, ok && hasPrefix(rest, "}")
		}
	}
	return 0, false
}

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

// decodeToQuote lets the decoder find the end of the base64, which saves a pass
// over it. It fails if that is not a quote, or the data is empty or does not fit.
func decodeToQuote(free, b []byte) (data, rest []byte, ok bool) {
	// The error is the quote. Any skipped line break makes the result too short to reach it.
	n, _ := base64.StdEncoding.Decode(free, b[:min(len(b), min(len(free), maxSharedSize)/3*4)])
	end := (n + 2) / 3 * 4
	if n == 0 || end >= len(b) || b[end] != '"' {
		return nil, b, false
	}
	return free[:n:n], b[end+1:], true
}

func cutAtQuote(b []byte) (text, rest []byte, ok bool) {
	end := bytes.IndexByte(b, '"')
	if end < 0 {
		return nil, nil, false
	}
	return b[:end], b[end+1:], true
}

// cutPlainString is cutAtQuote for a string with no escape or control character.
// It tests eight bytes at a time, and so gives up at the very end of b.
func cutPlainString(b []byte) (text, rest []byte, ok bool) {
	for i := 0; i+8 <= len(b); i += 8 {
		word := binary.LittleEndian.Uint64(b[i:])
		// Subtracting sets the top bit of the first byte that is a quote, a
		// backslash or below a space. Bytes outside ASCII had it set before.
		borrows := ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones) | (word - ones*' ')
		if special := borrows &^ word & (ones * 0x80); special != 0 {
			end := i + bits.TrailingZeros64(special)/8
			return b[:end], b[end+1:], b[end] == '"'
		}
	}
	return nil, nil, false
}

// cutSequence is cutPlainString, but quicker over digits.
func cutSequence(b []byte) (text, rest []byte, ok bool) {
	rest = b
	for len(rest) >= 8 && binary.LittleEndian.Uint64(rest)&(ones*0xf0) == ones*'0' { // "0" to "?"
		rest = rest[8:]
	}
	skipped := len(b) - len(rest)
	text, rest, ok = cutPlainString(rest)
	return b[:skipped+len(text)], rest, ok
}

var errDeclined = errors.New("record left to the SDK")

// scanGeneral reads a record in any form. It appends the record's strings to
// scratch, and returns that for reuse.
func (m *members) scanGeneral(object *jx.Decoder, scratch []byte) ([]byte, bool) {
	text := func(d *jx.Decoder) ([]byte, error) {
		start := len(scratch)
		var err error
		scratch, err = d.StrAppend(scratch)
		return scratch[start:], err //nolint:wrapcheck // It only means "declined".
	}
	err := object.ObjBytes(func(d *jx.Decoder, name []byte) error {
		if d.Next() == jx.Null {
			return d.Null()
		}
		var err error
		switch string(name) {
		case "Data":
			if m.hasData { // The SDK checks the base64 of both.
				return errDeclined
			}
			m.base64, err = text(d)
			m.hasData = true
		case "PartitionKey":
			m.key, err = text(d)
		case "SequenceNumber":
			m.sequence, err = text(d)
		case "EncryptionType":
			_, err = text(d)
		case "ApproximateArrivalTimestamp":
			number, _ := d.Raw() // The object is valid JSON.
			var ok bool
			if m.arrival, _, ok = cutTimestamp(number); !ok {
				return errDeclined
			}
		default:
			return d.Skip()
		}
		return err
	})
	// jx and the SDK repair broken Unicode in different ways.
	return scratch, err == nil && !bytes.ContainsRune(m.key, utf8.RuneError) && !bytes.ContainsRune(m.sequence, utf8.RuneError)
}
