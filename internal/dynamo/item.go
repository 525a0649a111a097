package dynamo

import (
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/kinlease/kinlease/internal/model"
)

// Format is the version of the rows that this code writes.
const Format = 1

// The key attributes of both tables. Both are strings.
const (
	PartitionKey = "app"
	SortKey      = "id"
)

type item map[string]types.AttributeValue

const timeLayout = "2006-01-02T15:04:05.000Z07:00"

func text(s string) types.AttributeValue { return &types.AttributeValueMemberS{Value: s} }
func flag(b bool) types.AttributeValue   { return &types.AttributeValueMemberBOOL{Value: b} }

func number(n int64) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)}
}

// millis rounds up, since a longer wait is the safe side of every duration stored.
func millis(d time.Duration) types.AttributeValue {
	return number((d + time.Millisecond - 1).Milliseconds())
}

func moment(t time.Time) types.AttributeValue { return text(t.UTC().Format(timeLayout)) }

// momentIfKnown leaves the zero time out of the row.
func momentIfKnown(t time.Time) types.AttributeValue { return optional(!t.IsZero(), moment(t)) }

// present removes the attributes that optional has left out.
func (row item) present() item {
	maps.DeleteFunc(row, func(_ string, v types.AttributeValue) bool { return v == nil })
	return row
}

func nested(row item) types.AttributeValue { return &types.AttributeValueMemberM{Value: row.present()} }

const oldest = "oldest"

// start encodes a start position, in which the zero time is the oldest record.
func start(t time.Time) types.AttributeValue {
	if t.IsZero() {
		return text(oldest)
	}
	return moment(t)
}

func texts(values []string) types.AttributeValue {
	list := make([]types.AttributeValue, len(values))
	for i, value := range values {
		list[i] = text(value)
	}
	return &types.AttributeValueMemberL{Value: list}
}

// optional returns nil, which leaves an attribute out of the row, unless it is wanted.
func optional(wanted bool, v types.AttributeValue) types.AttributeValue {
	if !wanted {
		return nil
	}
	return v
}

// fields decodes a row. An absent attribute is its zero value. One of the wrong
// type is an error, since guessing at a checkpoint could lose records.
type fields struct {
	row item
	err *error
	in  string
}

func (t table) fields(row item) fields {
	f := fields{row: row, err: new(error)}
	f.in = fmt.Sprintf("row %q of %s", f.text(SortKey), t)
	if format := f.number("format"); format > Format {
		*f.err = fmt.Errorf("%w: %s has format version %d and this release knows only %d: upgrade kinlease",
			model.ErrIncompatible, f.in, format, Format)
	}
	return f
}

func (f fields) malformed(name string) {
	if *f.err == nil {
		*f.err = fmt.Errorf("%w: attribute %q in %s is malformed: restore its value", model.ErrIncompatible, name, f.in)
	}
}

func (f fields) has(name string) bool { return f.row[name] != nil }

func member[T any](f fields, name string) (value T) {
	if typed, ok := any(f.row[name]).(*T); ok {
		return *typed
	}
	if f.has(name) {
		f.malformed(name)
	}
	return value
}

func (f fields) text(name string) string { return member[types.AttributeValueMemberS](f, name).Value }
func (f fields) flag(name string) bool   { return member[types.AttributeValueMemberBOOL](f, name).Value }

func (f fields) number(name string) int64 {
	if !f.has(name) {
		return 0
	}
	n, err := strconv.ParseInt(member[types.AttributeValueMemberN](f, name).Value, 10, 64)
	if err != nil {
		f.malformed(name)
	}
	return n
}

func (f fields) millis(name string) time.Duration {
	return time.Duration(f.number(name)) * time.Millisecond
}

func (f fields) moment(name string) time.Time {
	value := f.text(name)
	if value == "" || value == oldest {
		return time.Time{}
	}
	t, err := time.Parse(time.RFC3339, value)
	if err != nil {
		f.malformed(name)
	}
	return t
}

func (f fields) texts(name string) []string {
	var values []string
	for _, element := range member[types.AttributeValueMemberL](f, name).Value {
		values = append(values, f.with(item{name: element}).text(name))
	}
	return values
}

func (f fields) nested(name string) fields {
	return f.with(member[types.AttributeValueMemberM](f, name).Value)
}

func (f fields) with(row item) fields {
	f.row = row
	return f
}
