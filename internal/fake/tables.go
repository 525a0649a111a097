package fake

import (
	"fmt"
	"net/http"
)

// CreateStreamedTable makes a table whose key is the string "id", and whose stream has both images and so many shards.
func (s *Server) CreateStreamedTable(table string, shards int) error {
	err := s.changeTable("CreateTable", `{"TableName":%q,"BillingMode":"PAY_PER_REQUEST",`+streamOn+`,
		"KeySchema":[{"AttributeName":"id","KeyType":"HASH"}],
		"AttributeDefinitions":[{"AttributeName":"id","AttributeType":"S"}]}`, table)
	if err != nil {
		return err
	}
	return s.Streams.Partition(table, shards)
}

const streamOn = `"StreamSpecification":{"StreamEnabled":true,"StreamViewType":"NEW_AND_OLD_IMAGES"}`

// TurnStreamOn gives a table a new stream of one shard.
func (s *Server) TurnStreamOn(table string) error {
	return s.changeTable("UpdateTable", `{"TableName":%q,`+streamOn+`}`, table)
}

// TurnStreamOff ends a table's stream.
func (s *Server) TurnStreamOff(table string) error {
	return s.changeTable("UpdateTable", `{"TableName":%q,"StreamSpecification":{"StreamEnabled":false}}`, table)
}

func (s *Server) changeTable(operation, request, table string) error {
	reply := s.DB.Handle(operation, fmt.Appendf(nil, request, table), false)
	if reply.Status != http.StatusOK {
		return fmt.Errorf("%s: %s", operation, reply.Body)
	}
	return nil
}
