package reply

import (
	"bytes"
	"math"

	"github.com/go-faster/jx"
	"github.com/segmentio/asm/base64"
)

// findRecords returns the offset just past the bracket that opens the Records
// list. The SDK will check the syntax of everything before it.
func findRecords(body []byte) (int, bool) {
	rest, ok := cutToken(body, '{')
	for ok {
		name, isValue := firstValue(rest)
		if !isValue {
			break
		}
		if rest, ok = cutToken(rest[len(name):], ':'); !ok {
			break
		}
		if string(name) == `"Records"` {
			rest, ok = bytes.CutPrefix(rest, []byte("["))
			return len(body) - len(rest), ok
		}
		value, isValue := firstValue(rest)
		if !isValue {
			break
		}
		rest, ok = cutToken(rest[len(value):], ',')
	}
	return 0, false
}

// decodeRecords consumes list elements up to the end of the list or the first
// one it declines. It never consumes a comma without the record after it.
func decodeRecords(dst *builder, w *window) {
	d := decoder{window: w, store: dst}
	for first := true; ; {
		next, ok := skipSpace(w.unread), true
		if !first && len(next) > 0 {
			next, ok = cutToken(next, ',')
		}
		if !ok || len(next) > 0 && next[0] != '{' {
			return
		}
		size, result := d.record(next)
		switch {
		case result == decoded:
			w.unread, first = next[size:], false
		case result == incomplete && !w.ended():
			w.fill()
		default:
			return
		}
	}
}

type outcome int

const (
	decoded    outcome = iota
	incomplete         // Or malformed, which shows once the body has ended.
	declined
)

// members are the parts of a record before they are copied out of the window.
type members struct {
	base64, key, sequence []byte
	data                  []byte // set instead of base64, if it has been decoded already
	hasData               bool
	arrival               int64 // as in an entry
}

type decoder struct {
	window *window
	store  *builder
	times  timestamps
	// These two are kept only to save allocations.
	json      jx.Decoder
	unescaped []byte
}

// record adds the object that b starts with, and returns its size in b.
func (d *decoder) record(b []byte) (int, outcome) {
	m := members{arrival: undated}
	if size, ok := m.scanUsual(b, d.store.free, &d.times); ok {
		if d.build(&m, size) {
			return size, decoded
		}
		// Some encoders escape every slash, and base64 is full of them.
		d.unescaped = appendUnescapingSlashes(d.unescaped[:0], m.base64)
		if m.base64 = d.unescaped; d.build(&m, size) {
			return size, decoded
		}
	}
	// This spares the slower scan for the record that each window cuts short.
	if bytes.IndexByte(b, '}') < 0 {
		return 0, incomplete
	}
	object, ok := firstValue(b)
	if !ok {
		return 0, incomplete
	}
	m = members{arrival: undated}
	d.json.ResetBytes(object)
	if d.unescaped, ok = m.scanGeneral(&d.json, d.unescaped[:0]); ok && d.build(&m, len(object)) {
		return len(object), decoded
	}
	return 0, declined
}

// build copies out a record that took up size bytes of the body.
func (d *decoder) build(m *members, size int) bool {
	expected := math.MaxInt
	if d.window.ended() {
		expected = len(d.window.unread) / size
	}
	data := m.data
	if m.hasData && data == nil {
		var ok bool
		if data, ok = d.decodeData(m.base64, expected); !ok {
			return false
		}
	}
	d.store.add(data, m.key, m.sequence, m.arrival, expected)
	return true
}

// decodeData accepts nothing but the base64 alphabet and its padding.
func (d *decoder) decodeData(encoded []byte, expected int) ([]byte, bool) {
	if len(encoded) == 0 {
		return []byte{}, true
	}
	if len(encoded)%4 != 0 {
		return nil, false
	}
	size := len(encoded) / 4 * 3
	if encoded[len(encoded)-1] == '=' {
		size--
		if encoded[len(encoded)-2] == '=' {
			size--
		}
	}
	data := d.store.room(size, expected)
	// Decode skips line breaks, which JSON forbids. They make the result short.
	if n, err := base64.StdEncoding.Decode(data, encoded); err != nil || n != size {
		return nil, false
	}
	return data, true
}

// appendUnescapingSlashes stops unescaping at the first escape of another kind.
func appendUnescapingSlashes(dst, text []byte) []byte {
	for {
		i := bytes.IndexByte(text, '\\')
		if i < 0 || !hasPrefix(text[i+1:], "/") {
			return append(dst, text...)
		}
		dst, text = append(dst, text[:i]...), text[i+1:]
	}
}

// firstValue returns the JSON value that b starts with, if it is whole and valid.
func firstValue(b []byte) ([]byte, bool) {
	value, err := jx.DecodeBytes(b).Raw()
	return value, err == nil
}

// cutToken removes a leading punctuation mark and the white space around it.
func cutToken(b []byte, token byte) ([]byte, bool) {
	b = skipSpace(b)
	if len(b) == 0 || b[0] != token {
		return nil, false
	}
	return skipSpace(b[1:]), true
}

func skipSpace(b []byte) []byte {
	for len(b) > 0 && (b[0] == ' ' || b[0] == '\n' || b[0] == '\r' || b[0] == '\t') {
		b = b[1:]
	}
	return b
}
