package kpl

import "google.golang.org/protobuf/encoding/protowire"

// fields steps through a protobuf message. As in protobuf itself, a known
// number with the wrong wire type counts as an unknown field.
type fields struct {
	rest      []byte
	malformed bool

	number protowire.Number
	kind   protowire.Type
	varint uint64
	bytes  []byte
}

// next moves to the next field. It reports false at the end or at a fault.
func (f *fields) next() bool {
	if len(f.rest) == 0 {
		return false
	}
	var n int
	f.number, f.kind, n = protowire.ConsumeTag(f.rest)
	if !f.skip(n) {
		return false
	}
	switch f.kind {
	case protowire.VarintType:
		f.varint, n = protowire.ConsumeVarint(f.rest)
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(f.rest)
	default:
		n = protowire.ConsumeFieldValue(f.number, f.kind, f.rest)
	}
	return f.skip(n)
}

// skip takes a length from protowire, where a negative one is an error.
func (f *fields) skip(n int) bool {
	if n < 0 {
		f.malformed = true
		return false
	}
	f.rest = f.rest[n:]
	return true
}

func (f *fields) isVarint(number protowire.Number) bool {
	return f.number == number && f.kind == protowire.VarintType
}

func (f *fields) isBytes(number protowire.Number) bool {
	return f.number == number && f.kind == protowire.BytesType
}

func appendVarint(message []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, number, protowire.VarintType), value)
}

func appendBytes(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}
