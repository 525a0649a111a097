package streams

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
)

// Request is a call that has been parsed.
type Request struct {
	// Table and Shard are what the call is about, where they apply.
	Table, Shard string

	operation string
	input     input
	malformed error
}

// input has the fields of all operations.
type input struct {
	StreamArn, TableName, ExclusiveStartStreamArn    string
	ShardID, ExclusiveStartShardID                   string
	ShardIteratorType, SequenceNumber, ShardIterator string
	ShardFilter                                      struct{ Type, ShardID string }
	Timestamp                                        float64
	Limit                                            int
}

// Reply answers a Request.
type Reply struct {
	Status int
	Body   []byte
	Code   string // of the error, if there is one
	// Records and Bytes count the records returned, and their JSON.
	Records, Bytes int
	// Behind means that a record or the shard's end follows. The client is not told.
	Behind bool
}

type object = map[string]any

// Parse reads the body of a call of an operation such as "GetRecords". Handle reports a malformed one.
func Parse(operation string, body []byte) *Request {
	r := &Request{operation: operation}
	r.malformed = json.Unmarshal(body, &r.input)
	arn := r.input.StreamArn
	r.Shard = r.input.ShardID
	it, err := parseIterator(r.input.ShardIterator)
	if err == nil {
		arn = it.arn
		r.Shard = it.shard
	}
	r.Table, _, _ = strings.Cut(strings.TrimPrefix(arn+r.input.TableName, tableARNPrefix), "/")
	return r
}

// Handle answers a request.
func (s *Service) Handle(r *Request) Reply {
	reply, err := s.run(r)
	if err == nil {
		reply.Status = http.StatusOK
		return reply
	}
	refusal, isRefusal := errors.AsType[*Error](err)
	if !isRefusal {
		refusal = &Error{Code: codeSerialization, Message: err.Error()}
	}
	reply = Reply{Status: http.StatusBadRequest, Code: refusal.Code}
	if refusal.Code == codeInternal {
		reply.Status = http.StatusInternalServerError
	}
	body := object{"__type": "com.amazonaws.dynamodb.v20120810#" + refusal.Code, "message": refusal.Message}
	reply.Body, _ = json.Marshal(body) // strings always encode
	return reply
}

func (s *Service) run(r *Request) (reply Reply, err error) {
	if r.malformed != nil {
		return reply, r.malformed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var out object
	switch r.operation {
	case "GetRecords":
		return s.getRecords(r)
	case "GetShardIterator":
		out, err = s.getShardIterator(r)
	case "DescribeStream":
		out, err = s.describeStream(r)
	case "ListStreams":
		out, err = s.listStreams(r)
	default:
		err = refuse(codeUnknown, "DynamoDB Streams has no operation %s", r.operation)
	}
	if err == nil {
		reply.Body, err = json.Marshal(out)
	}
	return reply, err
}
