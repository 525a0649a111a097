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

// cutRecord decodes the object that b starts with.
func cutRecord(b []byte) (r Record, rest []byte, ok bool) {
	rest, more := cutToken(b, '{')
	for more = more && !bytes.HasPrefix(rest, []byte("}")); more; rest, more = cutToken(rest, ',') {
		var name, value []byte
		if name, rest, ok = cutName(rest); ok {
			value, rest, ok = cutValue(rest)
		}
		if !ok || !r.set(name, value) {
			return Record{}, nil, false
		}
	}
	rest, ok = cutToken(rest, '}')
	return r, rest, ok
}

// set takes in one member, and reports false if the SDK should judge it instead.
func (r *Record) set(name, value []byte) (ok bool) {
	switch string(name) {
	case `"Data"`:
		r.Data, ok = decodeData(value)
	case `"PartitionKey"`:
		r.Key, ok = decodeText(value)
	case `"SequenceNumber"`:
		r.Sequence, ok = decodeText(value)
	case `"EncryptionType"`:
		ok = isPlainString(value)
	case `"ApproximateArrivalTimestamp"`:
		r.Arrival, ok = decodeTime(value)
	default:
		ok = isPlainString(name) && jx.Valid(value)
	}
	return ok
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

func decodeText(value []byte) (string, bool) {
	if isPlainString(value) {
		return string(value[1 : len(value)-1]), true
	}
	// jx and the SDK repair broken Unicode in different ways.
	text, err := jx.DecodeBytes(value).Str()
	return text, err == nil && !strings.ContainsRune(text, utf8.RuneError)
}

// isPlainString reports whether a value is a string of ASCII with no escape or control character.
func isPlainString(value []byte) bool {
	for _, c := range value {
		if c < ' ' || c == '\\' || c >= utf8.RuneSelf {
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
	value, err := jx.DecodeBytes(b).Raw()
	return value, b[len(value):], err == nil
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
