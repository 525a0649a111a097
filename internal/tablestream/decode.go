package tablestream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/go-faster/jx"

	"github.com/kinlease/kinlease/internal/source"
)

const (
	// windowSize is how much of a reply is in memory at once, beside its records.
	windowSize = 32 << 10
	// recordOverhead is about what a record takes beside its texts.
	recordOverhead = 128
)

// reply is the result of one GetRecords.
type reply struct {
	records      []source.Record
	nextIterator string // empty at the shard's end
}

func memoryOf(records []source.Record) (bytes int64) {
	for i := range records {
		bytes += int64(len(records[i].Data) + len(records[i].Key) + recordOverhead)
	}
	return bytes
}

var errBadRecord = errors.New("a record lacks its sequence number or its keys")

// decoder turns one reply into records as it arrives. A record's Data is the reply's own JSON of the change,
// with the few differences that Lambda makes, so that no attribute value is interpreted and none can be altered.
type decoder struct {
	// sourceField ends every record.
	sourceField []byte
	padding     *padding

	data   jx.Writer // of the record at hand
	record source.Record
	keys   keyWriter
}

func newDecoder(streamARN string, padding *padding) *decoder {
	var field jx.Writer
	field.FieldStart("eventSourceARN")
	field.Str(streamARN)
	field.ObjEnd()
	return &decoder{sourceField: field.Buf, padding: padding}
}

// decode takes the announced length of the body, or -1.
func (d *decoder) decode(body io.Reader, length int64) (r reply, err error) {
	window := int64(windowSize)
	if length > 0 {
		window = min(window, length)
	}
	in := jx.Decode(body, int(window))
	err = in.ObjBytes(func(in *jx.Decoder, name []byte) (err error) {
		switch {
		case in.Next() == jx.Null:
			return in.Null()
		case string(name) == "NextShardIterator":
			r.nextIterator, err = in.Str()
			return err
		case string(name) != "Records":
			return in.Skip()
		}
		return in.Arr(func(in *jx.Decoder) error {
			err := d.decodeRecord(in)
			r.records = append(r.records, d.record)
			return err
		})
	})
	if err == nil { // a connection is used again only if its reply was read to the end
		_, err = io.Copy(io.Discard, body)
	}
	if err != nil {
		return reply{}, fmt.Errorf("read the reply: %w", withoutExcerpt(err))
	}
	return r, nil
}

// withoutExcerpt keeps the innermost cause, since jx wraps it once for each level of the JSON.
func withoutExcerpt(err error) error {
	for {
		inner := errors.Unwrap(err)
		if inner == nil {
			return err
		}
		err = inner
	}
}

func (d *decoder) decodeRecord(in *jx.Decoder) error {
	d.record = source.Record{}
	d.data.Reset()
	err := d.copyObject(in, func(name []byte) error {
		switch string(name) {
		case "dynamodb":
			return d.copyObject(in, func(name []byte) error { return d.copyOfChange(in, name) })
		case "userIdentity":
			return d.copyIdentity(in)
		}
		return d.copyValue(in)
	})
	if err != nil {
		return err
	}
	if d.record.Sequence == "" || d.record.Key == "" {
		return errBadRecord
	}
	d.data.Buf[len(d.data.Buf)-1] = ','
	d.data.Raw(d.sourceField)
	d.record.Data = bytes.Clone(d.data.Buf)
	return nil
}

// copyObject writes each field's name, and has copyField write its value. It leaves out a null.
func (d *decoder) copyObject(in *jx.Decoder, copyField func(name []byte) error) error {
	d.data.ObjStart()
	first := true
	err := in.ObjBytes(func(in *jx.Decoder, name []byte) error {
		if in.Next() == jx.Null {
			return in.Null()
		}
		if !first {
			d.data.Comma()
		}
		first = false
		d.data.ByteStr(lambdaName(name))
		d.data.RawStr(":")
		return copyField(name)
	})
	d.data.ObjEnd()
	return err
}

// lambdaName respells the two fields of userIdentity.
func lambdaName(name []byte) []byte {
	switch string(name) {
	case "PrincipalId":
		return []byte("principalId")
	case "Type":
		return []byte("type")
	}
	return name
}

func (d *decoder) copyIdentity(in *jx.Decoder) error {
	return d.copyObject(in, func([]byte) error { return d.copyValue(in) })
}

func (d *decoder) copyValue(in *jx.Decoder) error {
	raw, err := in.Raw()
	d.data.Raw(raw)
	return err
}

// copyOfChange copies a field of the record's "dynamodb".
func (d *decoder) copyOfChange(in *jx.Decoder, name []byte) error {
	switch string(name) {
	case "ApproximateCreationDateTime":
		return d.copyTime(in)
	case "SequenceNumber":
		return d.copySequence(in)
	case "Keys":
		return d.copyKeys(in)
	}
	return d.copyValue(in)
}

func (d *decoder) copyTime(in *jx.Decoder) error {
	raw, err := in.Raw()
	if err != nil {
		return err
	}
	seconds, err := strconv.ParseFloat(string(raw), 64)
	if err != nil {
		return errors.New("a record's ApproximateCreationDateTime is no number")
	}
	whole := int64(math.Floor(seconds))
	d.data.Int64(whole)
	d.record.Arrival = time.Unix(whole, 0).UTC()
	return nil
}

func (d *decoder) copySequence(in *jx.Decoder) error {
	sequence, err := in.Str()
	if err != nil {
		return err
	}
	if !isDecimal(sequence) {
		return errBadRecord
	}
	d.data.Str(sequence)
	d.record.Sequence = d.padding.strip(sequence)
	return nil
}

func (d *decoder) copyKeys(in *jx.Decoder) error {
	start := len(d.data.Buf)
	err := d.copyValue(in)
	if err != nil {
		return err
	}
	d.record.Key, err = d.keys.text(d.data.Buf[start:])
	return err
}
