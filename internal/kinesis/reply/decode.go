package reply

import (
	"bytes"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-faster/jx"
	"github.com/segmentio/asm/base64"
)

// findRecords returns the offset just past the bracket that opens the Records
// list. The SDK will check the syntax of everything before it.
func findRecords(body []byte) (int, bool) {
	for rest, ok := cutToken(body, '{'); ok; rest, ok = cutToken(rest, ',') {
		var name []byte
		if name, rest, ok = cutName(rest); ok && string(name) == `"Records"` {
			rest, ok = bytes.CutPrefix(rest, []byte("["))
			return len(body) - len(rest), ok
		}
		_, rest, _ = cutValue(rest)
	}
	return 0, false
}

// decodeRecords consumes list elements up to the end of the list or the first
// one it declines. It never consumes a comma without the record after it.
func decodeRecords(records []Record, w *window) []Record {
	for {
		next, ok := skipSpace(w.unread), true
		if len(records) > 0 && len(next) > 0 {
			next, ok = cutToken(next, ',')
		}
		if !ok || len(next) > 0 && next[0] != '{' {
			return records
		}
		if record, rest, ok := cutRecord(next); ok {
			records, w.unread = append(records, record), rest
		} else if w.ended() || startsWithObject(next) {
			return records
		} else {
			w.fill()
		}
	}
}

// startsWithObject tells a record that was declined from one that the window cuts short.
func startsWithObject(b []byte) bool {
	return bytes.IndexByte(b, '}') >= 0 && jx.DecodeBytes(b).Skip() == nil
}

// members are the undecoded values of one record; nil if absent.
type members struct{ data, key, sequence, arrival []byte }

// cutRecord decodes the object that b starts with. It allocates nothing for one that the window cuts short.
func cutRecord(b []byte) (r Record, rest []byte, ok bool) {
	var m members
	rest, more := cutToken(b, '{')
	more = more && !bytes.HasPrefix(rest, []byte("}"))
	for more {
		var name, value []byte
		name, rest, ok = cutName(rest)
		if ok {
			value, rest, ok = cutValue(rest)
		}
		if !ok || !m.set(name, value) {
			return Record{}, nil, false
		}
		rest, more = cutToken(rest, ',')
	}
	rest, ok = cutToken(rest, '}')
	if ok {
		r, ok = m.decode()
	}
	return r, rest, ok
}

// set takes in one member, and reports false if the SDK should judge it instead.
func (m *members) set(name, value []byte) bool {
	var member *[]byte
	switch string(name) {
	case `"Data"`:
		member = &m.data
	case `"PartitionKey"`:
		member = &m.key
	case `"SequenceNumber"`:
		member = &m.sequence
	case `"ApproximateArrivalTimestamp"`:
		member = &m.arrival
	case `"EncryptionType"`:
		return isPlainString(value)
	default:
		return isPlainString(name) && jx.Valid(value)
	}
	ok := true
	if *member != nil { // the last value counts, but the SDK refuses a bad earlier one
		_, ok = m.decode()
	}
	*member = value
	return ok
}

// decode reports false if the SDK should judge the record instead.
func (m *members) decode() (r Record, ok bool) {
	key, keyOK := decodeText(m.key)
	sequence, sequenceOK := decodeText(m.sequence)
	ok = keyOK && sequenceOK
	if ok && m.arrival != nil {
		r.Arrival, ok = decodeTime(m.arrival)
	}
	if ok && m.data != nil {
		r.Data, ok = decodeData(m.data)
	}
	r.Key, r.Sequence = twoStrings(key, sequence)
	return r, ok
}

// twoStrings makes both in one allocation.
func twoStrings(first, second []byte) (string, string) {
	var both strings.Builder
	both.Grow(len(first) + len(second))
	both.Write(first)
	both.Write(second)
	return both.String()[:len(first)], both.String()[len(first):]
}

// decodeTime cuts to the millisecond as the SDK does, without the SDK's big.Float.
func decodeTime(value []byte) (time.Time, bool) {
	const most = math.MaxInt64 / float64(time.Second) // beyond it, the SDK's result overflows
	seconds, err := strconv.ParseFloat(string(value), 64)
	return time.UnixMilli(int64(seconds * 1000)).UTC(), err == nil && math.Abs(seconds) < most
}

func decodeData(value []byte) ([]byte, bool) {
	if value[0] != '"' {
		return nil, false
	} else if data, ok := decodeBase64(value[1 : len(value)-1]); ok {
		return data, true
	}
	unescaped, err := jx.DecodeBytes(value).StrBytes() // some encoders escape every slash
	data, ok := decodeBase64(unescaped)
	return data, ok && err == nil
}

func decodeBase64(encoded []byte) ([]byte, bool) {
	data := make([]byte, len(bytes.TrimRight(encoded, "="))*3/4)
	// Decode skips line breaks, which JSON forbids. They make the result short.
	n, err := base64.StdEncoding.Decode(data, encoded)
	return data, err == nil && n == len(data) && len(encoded)%4 == 0
}

func decodeText(value []byte) ([]byte, bool) {
	if value == nil {
		return nil, true
	}
	if isPlainString(value) {
		return value[1 : len(value)-1], true
	}
	// jx and the SDK repair broken Unicode in different ways.
	text, err := jx.DecodeBytes(value).StrBytes()
	return text, err == nil && !bytes.ContainsRune(text, utf8.RuneError)
}

// isPlain is a table, since every byte of every key and sequence number is looked up.
var isPlain = func() (table [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		table[c] = c != '\\'
	}
	return table
}()

// isPlainString reports whether a value is a string of ASCII with no escape or control character.
func isPlainString(value []byte) bool {
	for _, c := range value {
		if !isPlain[c] {
			return false
		}
	}
	return value[0] == '"'
}

// cutName removes a member's name, with its quotes, and the colon.
func cutName(b []byte) (name, rest []byte, ok bool) {
	if name, rest, ok = cutValue(b); ok {
		rest, ok = cutToken(rest, ':')
	}
	return name, rest, ok
}

// cutValue removes the JSON value that b starts with. It only looks for the end of a
// string, since most of a reply is base64, which is checked as it is decoded.
func cutValue(b []byte) (value, rest []byte, ok bool) {
	if len(b) > 0 && b[0] == '"' {
		if last := bytes.IndexByte(b[1:], '"'); last < 0 {
			return nil, nil, false
		} else if b[last] != '\\' {
			return b[:last+2], b[last+2:], true
		}
	}
	n := plainNumberLength(b)
	if n > 0 {
		return b[:n], b[n:], true
	}
	value, err := jx.DecodeBytes(b).Raw()
	return value, b[len(value):], err == nil
}

// plainNumberLength measures a member's value of the form 1.5 or 1.5E9, as timestamps are. For any other it is 0.
func plainNumberLength(b []byte) int {
	n := skipDigits(b, 0)
	if n == 0 || b[0] == '0' {
		return 0
	}
	for _, mark := range []byte{'.', 'E'} {
		if n < len(b) && b[n] == mark {
			end := skipDigits(b, n+1)
			if end == n+1 {
				return 0
			}
			n = end
		}
	}
	if n < len(b) && (b[n] == ',' || b[n] == '}') {
		return n
	}
	return 0
}

func skipDigits(b []byte, from int) int {
	for from < len(b) && '0' <= b[from] && b[from] <= '9' {
		from++
	}
	return from
}

// cutToken removes a leading punctuation mark and the white space around it. Without the mark it returns b.
func cutToken(b []byte, token byte) ([]byte, bool) {
	if rest := skipSpace(b); len(rest) > 0 && rest[0] == token {
		return skipSpace(rest[1:]), true
	}
	return b, false
}

func skipSpace(b []byte) []byte {
	for len(b) > 0 && (b[0] == ' ' || b[0] == '\n' || b[0] == '\r' || b[0] == '\t') {
		b = b[1:]
	}
	return b
}
