package model

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

const (
	// TablePrefix makes a table's name the name of its stream. No Kinesis stream's name has a colon.
	TablePrefix = "dynamodb:"
	labelMark   = "/stream/"
)

// StreamRef is a stream as the user named it.
type StreamRef struct {
	Name        string
	ARN, Region string // empty if only the name was given
	// Label is set if the user named one of a table's streams, and not its latest. ARN is the table's.
	Label string
}

const tableName, streamLabel = `([a-zA-Z0-9_.-]{3,255})`, `([a-zA-Z0-9_.:+-]{1,64})`

var (
	refPattern       = regexp.MustCompile(`^(arn:aws[a-z-]*:kinesis:([a-z0-9-]+):\d+:stream/)?([a-zA-Z0-9_.-]{1,128})$`)
	tableNamePattern = regexp.MustCompile(`^` + TablePrefix + tableName + `$`)
	tableARNPattern  = regexp.MustCompile(
		`^(arn:aws[a-z-]*:dynamodb:([a-z0-9-]+):\d+:table/` + tableName + `)(?:` + labelMark + streamLabel + `)?$`)
	tableMention = regexp.MustCompile(`(?i)dynamo(db)?\s*[:/]|^(ddb|table)[:/]`)
)

// ParseStreamRef accepts a Kinesis stream's name or ARN, dynamodb:TABLE, and the ARN of a table or of its stream.
func ParseStreamRef(nameOrARN string) (StreamRef, error) {
	parts := refPattern.FindStringSubmatch(nameOrARN)
	table := tableARNPattern.FindStringSubmatch(nameOrARN)
	switch {
	case table != nil:
		return StreamRef{Name: TablePrefix + table[3], ARN: table[1], Region: table[2], Label: table[4]}, nil
	case tableNamePattern.MatchString(nameOrARN):
		return StreamRef{Name: nameOrARN}, nil
	case parts == nil && tableMention.MatchString(nameOrARN):
		return StreamRef{}, fmt.Errorf("%q does not name a table's stream: give dynamodb:TABLE (the prefix in lower "+
			"case, and 3 to 255 of a-z A-Z 0-9 _ . -) or, with no prefix, the table's ARN "+
			"(arn:aws:dynamodb:REGION:ACCOUNT:table/TABLE) or its stream's (the same and /stream/LABEL)", nameOrARN)
	case parts == nil:
		return StreamRef{}, fmt.Errorf("%q is neither a stream name (1 to 128 of a-z A-Z 0-9 _ . -) "+
			"nor a stream ARN (arn:aws:kinesis:REGION:ACCOUNT:stream/NAME)", nameOrARN)
	case parts[1] == "":
		return StreamRef{Name: nameOrARN}, nil
	}
	return StreamRef{Name: parts[3], ARN: nameOrARN, Region: parts[2]}, nil
}

// String returns what was parsed.
func (r StreamRef) String() string { return cmp.Or(joinLabel(r.ARN, r.Label), r.Name) }

// Table returns the name of the table whose stream is meant, if one is.
func (r StreamRef) Table() (name string, isTable bool) { return strings.CutPrefix(r.Name, TablePrefix) }

// Allows reports whether the user may have meant a stream, which is one of this name.
func (r StreamRef) Allows(stream Stream) bool { return r.Label == "" || r.Label == stream.Label }

// Ended says that the stream has been turned off and read to its end, and what to do.
func (r StreamRef) Ended() error {
	remedy := "reading goes on once it is turned on again"
	if r.Label != "" {
		remedy = "to follow the table's later streams, name it as " + r.Name
	}
	return fmt.Errorf("stream %q has been turned off, and is read to its end; %s", r, remedy)
}

func joinLabel(arn, label string) string {
	if label == "" {
		return arn
	}
	return arn + labelMark + label
}

// StreamName returns the name in a stream's name or ARN.
func StreamName(nameOrARN string) string {
	_, table, isTable := strings.Cut(nameOrARN, ":table/")
	if isTable {
		table, _, _ = strings.Cut(table, "/")
		return TablePrefix + table
	}
	return nameOrARN[strings.LastIndexByte(nameOrARN, '/')+1:]
}
