package positions

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate/typed"
)

const (
	// maxBytes is several times what the largest application's file needs.
	maxBytes = 64 << 20
	// maxEpoch is exact in every JSON tool, and leaves room to count on.
	maxEpoch = 1 << 53
	// maxRetention is ten times the longest that Kinesis allows.
	maxRetention = 10 * 365 * 24 * time.Hour
)

// Read takes UTF-8, and UTF-16 as PowerShell saves it. It refuses a field that it
// does not know, since a misspelled one would lose a position.
func Read(r io.Reader) (File, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	switch {
	case err != nil:
		return File{}, err
	case len(text) > maxBytes:
		return File{}, fmt.Errorf("it is larger than %d MiB, so it is not an export", maxBytes>>20)
	case len(bytes.TrimSpace(text)) == 0:
		return File{}, errors.New("it is empty: check that `kinlease export` succeeded")
	}
	var header struct {
		Format int `json:"kinlease_positions"`
	}
	switch err := json.Unmarshal(text, &header); {
	case err != nil:
		return File{}, explain(text, err)
	case header.Format > format:
		return File{}, fmt.Errorf("it has format version %d and this release knows only %d: upgrade kinlease", header.Format, format)
	case header.Format != format:
		return File{}, errors.New(`it was not written by ` + "`kinlease export`" + `: it lacks "kinlease_positions": 1`)
	}
	var d Document
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&d); err != nil {
		return File{}, explain(text, err)
	}
	return d.file()
}

func explain(text []byte, err error) error {
	const remedy = "use the file as `kinlease export` wrote it"
	line := func(offset int64) int {
		return 1 + bytes.Count(text[:min(max(offset-1, 0), int64(len(text)))], []byte("\n"))
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not JSON (%w): %s", line(syntax.Offset), err, remedy)
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("line %d has a JSON %.40s where an export does not (in %q): %s", line(wrong.Offset), wrong.Value, wrong.Field, remedy)
	}
	return fmt.Errorf("%.200s: %s", strings.TrimPrefix(err.Error(), "json: "), remedy)
}

func (d Document) file() (File, error) {
	f := File{App: typed.Clean(d.App)}
	if len(d.Streams) == 0 {
		return f, errors.New("it has no stream")
	}
	for _, s := range d.Streams {
		stream, err := s.stream()
		if err == nil && slices.Contains(f.StreamNames(), stream.Name) {
			err = errors.New("it is in the file twice")
		}
		if err != nil {
			return f, fmt.Errorf("stream %.128q: %w", s.Name, err)
		}
		f.Streams = append(f.Streams, stream)
	}
	return f, nil
}

// startFields may say "oldest".
var startFields = []string{"start", "first_start", "reset_to"}

// times reads the times of one object, and keeps the first error.
type times struct{ err error }

func (t *times) read(field, text string) time.Time {
	if text = typed.Clean(text); text == "" || slices.Contains(startFields, field) && typed.Word(text) == oldest {
		return time.Time{}
	}
	at, err := typed.Time(text)
	if err != nil && t.err == nil {
		t.err = fmt.Errorf("%q is %.60q, which is not a time such as 2026-03-01T14:00:00Z: %w", field, text, err)
	}
	return at.Truncate(time.Millisecond)
}

func (d streamDocument) stream() (Stream, error) {
	ref, err := model.ParseStreamRef(typed.Clean(d.ARN))
	if err != nil || ref.ARN == "" || ref.Name != typed.Clean(d.Name) {
		return Stream{}, errors.New(`"name" and "arn" are not those of one stream`)
	} else if typed.Clean(d.Created) == "" || typed.Clean(d.Start) == "" || d.Shards == nil {
		return Stream{}, errors.New(`it needs "created", "start" and "shards"`)
	}
	if d.RetentionMS < 0 || d.RetentionMS > maxRetention.Milliseconds() {
		return Stream{}, errors.New(`"retention_ms" is out of range`)
	}
	var t times
	s := Stream{Stream: model.Stream{
		Name: ref.Name, ARN: ref.ARN, Label: ref.Label,
		Created: t.read("created", d.Created), Start: t.read("start", d.Start),
		FirstStart: t.read("first_start", d.FirstStart), FirstStartGuessed: typed.Clean(d.FirstStart) == "",
		Began: t.read("began", d.Began), OldestAtBegin: t.read("oldest_at_begin", d.OldestAtBegin),
		Retention:     time.Duration(d.RetentionMS) * time.Millisecond,
		ExpiredBefore: t.read("expired_before", d.ExpiredBefore), AskedStart: t.read("asked_start", d.AskedStart),
		ResetTo: t.read("reset_to", d.ResetTo), WasReset: typed.Clean(d.ResetTo) != "",
	}}
	if s.FirstStartGuessed {
		s.FirstStart = s.Start
	}
	seen := map[string]bool{}
	for _, shard := range d.Shards {
		lease, err := shard.lease(s.Stream)
		if err == nil && seen[lease.ShardID] {
			err = errors.New("it is in the file twice")
		}
		if err != nil {
			return s, fmt.Errorf("shard %.128q: %w", shard.ID, err)
		}
		seen[lease.ShardID], s.Leases = true, append(s.Leases, lease)
	}
	return s, t.err
}

func (d shardDocument) lease(stream model.Stream) (model.Lease, error) {
	var t times
	lease := model.Lease{
		LeaseKey: model.LeaseKey{ShardID: typed.Shard(typed.Clean(d.ID))}, Epoch: d.Epoch, Sink: d.Sink,
		Start: t.read("start", d.Start), HasStart: typed.Clean(d.Start) != "",
		Progress: model.Progress{Finished: d.Finished},
	}
	switch {
	case t.err != nil:
		return lease, t.err
	case !strings.HasPrefix(lease.ShardID, "shardId-"):
		return lease, errors.New(`"id" is not a shard's id`)
	case d.Epoch < 0 || d.Epoch > maxEpoch:
		return lease, errors.New(`"epoch" is out of range`)
	}
	own := detourDocument{
		Sequence: d.Sequence, Sub: d.Sub, Partial: d.Partial, Arrival: d.Arrival, ReadUntil: d.ReadUntil, Quiet: d.Quiet,
	}
	var err error
	lease.Place, err = own.place(lease.StartIn(stream))
	if err != nil {
		return lease, err
	}
	lease.Last, err = model.ParseCheckpoint(d.Last)
	if err != nil {
		return lease, fmt.Errorf(`"last": %w`, err)
	}
	lease.Detour, err = d.Detour.detour()
	if err != nil {
		return lease, fmt.Errorf(`"detour": %w`, err)
	}
	for _, id := range slices.Sorted(maps.Keys(d.Forebears)) {
		last, err := model.ParseCheckpoint(d.Forebears[id])
		if err != nil || last.IsZero() || !strings.HasPrefix(id, "shardId-") {
			return lease, fmt.Errorf(`"forebears": %.128q is not a shard with the place of its last record`, id)
		}
		lease.Forebears = append(lease.Forebears, model.Forebear{ShardID: id, Last: last})
	}
	return lease, nil
}

// detour returns nil for nil.
func (d *detourDocument) detour() (*model.Detour, error) {
	if d == nil {
		return nil, nil
	}
	var t times
	from := t.read("start", d.Start)
	place, err := d.place(from)
	return &model.Detour{Place: place, Start: from, Rewound: d.Rewound}, cmp.Or(t.err, err)
}

// place leaves out what is known of the time after a position, if that position has been edited.
func (d *detourDocument) place(from time.Time) (p model.Place, err error) {
	if typed.Clean(d.Sequence) != "" {
		p.Checkpoint, err = typed.Record(d.Sequence)
	}
	switch {
	case err != nil:
		return p, fmt.Errorf(`"sequence_number": %w`, err)
	case d.Sub < 0:
		return p, errors.New(`"sub_sequence_number" is out of range`)
	case p.Checkpoint.Sub > 0:
		return p, errors.New(`"sequence_number" has an index: put that in "sub_sequence_number", and set "inside_aggregate"`)
	case p.Checkpoint.IsZero() && (d.Sub > 0 || d.Partial || d.Arrival != ""):
		return p, errors.New(`it describes a record and has no "sequence_number"`)
	}
	var t times
	p.Checkpoint.Sub = int(d.Sub)
	p.Checkpoint.Partial = d.Partial
	p.Checkpoint.Arrival = t.read("arrival", d.Arrival)
	if d.Quiet != nil && d.Quiet.Follows != name(p.Checkpoint, from) {
		return p, t.err
	}
	p.ReadUntil = t.read("read_until", d.ReadUntil)
	if d.Quiet != nil {
		p.ConsumedUntil = t.read("consumed_until", d.Quiet.ConsumedUntil)
		p.Scanned = t.read("scanned", d.Quiet.Scanned)
		p.ResumeAt = t.read("resume_at", d.Quiet.ResumeAt)
	}
	return p, t.err
}
