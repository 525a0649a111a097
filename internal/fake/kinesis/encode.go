package kinesis

import (
	"io"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/segmentio/asm/base64"
)

// pieceBytes is how much data is encoded at a time. It is a multiple of 3, so
// that only a record's last piece is padded.
const pieceBytes = 24 << 10

const replyEnd = "]}"

// reply returns the batch as a JSON object with the lag and other fields, which
// are already encoded and each end in a comma.
func (b batch) reply(lag int64, fields []byte) Reply {
	head := append(append(make([]byte, 0, len(fields)+64), '{'), fields...)
	head = strconv.AppendInt(append(head, `"MillisBehindLatest":`...), lag, 10)
	head = append(head, `,"Records":[`...)
	body := &batchReader{batch: b, position: b.from, buffer: head}
	return Reply{Status: http.StatusOK, Body: body, Length: body.measure(), Records: b.to - b.from, Bytes: b.bytes, Lag: time.Duration(lag) * time.Millisecond}
}

// batchReader encodes records as they are read, so that a reply in flight holds
// some tens of kilobytes whatever its length.
type batchReader struct {
	batch
	position int // of the record being encoded
	part     int // that record is parts[part][index]
	index    int
	encoded  int // bytes of its data that are done
	finished bool
	buffer   []byte
	sent     int
}

func (r *batchReader) measure() int {
	length, position := len(r.buffer)+len(replyEnd), r.from
	var scratch [256]byte
	for _, part := range r.parts {
		for i := range part {
			frame := r.appendAfterData(appendBeforeData(scratch[:0], &part[i]), &part[i], position)
			length += len(frame) + base64.StdEncoding.EncodedLen(len(part[i].data))
			position++
		}
	}
	return length
}

func (r *batchReader) Read(p []byte) (int, error) {
	if r.sent == len(r.buffer) {
		if r.finished {
			return 0, io.EOF
		}
		r.buffer, r.sent = r.buffer[:0], 0
		r.fill()
	}
	n := copy(p, r.buffer[r.sent:])
	r.sent += n
	return n, nil
}

func (r *batchReader) fill() {
	for len(r.buffer) < pieceBytes && r.position < r.to {
		rec := &r.parts[r.part][r.index]
		if r.encoded == 0 {
			r.buffer = appendBeforeData(r.buffer, rec)
		}
		piece := rec.data[r.encoded:min(r.encoded+pieceBytes, len(rec.data))]
		at := len(r.buffer)
		r.buffer = append(r.buffer, make([]byte, base64.StdEncoding.EncodedLen(len(piece)))...)
		base64.StdEncoding.Encode(r.buffer[at:], piece)
		if r.encoded += len(piece); r.encoded < len(rec.data) {
			continue
		}
		r.buffer = r.appendAfterData(r.buffer, rec, r.position)
		r.position, r.index, r.encoded = r.position+1, r.index+1, 0
		if r.index == len(r.parts[r.part]) {
			r.part, r.index = r.part+1, 0
		}
	}
	if r.position == r.to {
		r.buffer, r.finished = append(r.buffer, replyEnd...), true
	}
}

func appendBeforeData(dst []byte, r *record) []byte {
	if !r.dated() {
		return append(dst, `{"Data":"`...)
	}
	// Seconds in scientific notation, as in AWS's replies: 1.441215410867E9.
	var scratch [20]byte
	millis := strconv.AppendInt(scratch[:0], r.arrival(), 10)
	dst = append(dst, `{"ApproximateArrivalTimestamp":`...)
	dst = append(append(dst, millis[0], '.'), millis[1:]...)
	dst = strconv.AppendInt(append(dst, 'E'), int64(len(millis)-4), 10)
	return append(dst, `,"Data":"`...)
}

func (b *batch) appendAfterData(dst []byte, r *record, position int) []byte {
	dst = append(dst, '"')
	if position >= b.firstEncrypted {
		dst = append(dst, `,"EncryptionType":"KMS"`...)
	}
	if r.key != "" {
		dst = appendString(append(dst, `,"PartitionKey":`...), r.key)
	}
	dst = appendSequence(append(dst, `,"SequenceNumber":"`...), b.prefix, recordOffset(position))
	if position == b.to-1 {
		return append(dst, `"}`...)
	}
	return append(dst, `"},`...)
}

func appendString(dst []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c >= utf8.RuneSelf || c == '"' || c == '\\' {
			return append(dst, marshal(text)...)
		}
	}
	return append(append(append(dst, '"'), text...), '"')
}
