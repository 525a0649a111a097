package dynamo

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/go-faster/jx"
)

// Dump returns the schemas and items of all tables as JSON, one item a line.
// Equal contents give equal bytes.
func (db *DB) Dump() []byte {
	db.mu.Lock()
	defer db.mu.Unlock()
	out := []byte("[")
	for i, name := range slices.Sorted(maps.Keys(db.tables)) {
		if i > 0 {
			out = append(out, ',')
		}
		t := db.tables[name]
		definition, _ := json.Marshal(t.schema) // Strings and integers always encode.
		out = fmt.Appendf(out, "\n  {\n    \"Schema\": %s,\n    \"Items\": [", definition)
		separator := ""
		for _, r := range t.rows {
			if r.current != nil {
				out = fmt.Appendf(out, "%s\n      %s", separator, r.current.json())
				separator = ","
			}
		}
		out = append(out, "\n    ]\n  }"...)
	}
	return append(out, "\n]\n"...)
}

// Load replaces all tables with those in a dump, which are ACTIVE at once.
// It does not call the OnWrite functions, and changes nothing if it fails.
func (db *DB) Load(dump []byte) error {
	var dumped []struct {
		Schema schema
		Items  []json.RawMessage
	}
	if err := decodeStruct(jx.DecodeBytes(dump), &dumped); err != nil {
		return fmt.Errorf("load DynamoDB dump: %w", err)
	}
	tables := map[string]*table{}
	for _, d := range dumped {
		t, err := loadTable(d.Schema, d.Items)
		if err != nil {
			return fmt.Errorf("load table %q: %w", d.Schema.TableName, err)
		}
		tables[t.TableName] = t
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	db.tables = tables
	return nil
}

func loadTable(s schema, items []json.RawMessage) (*table, error) {
	t, err := newTable(s)
	if err != nil {
		return nil, err
	}
	t.forcedStatus = "ACTIVE"
	for _, encoded := range items {
		item, err := decodeItem(jx.DecodeBytes(encoded), 1)
		if err != nil {
			return nil, err
		}
		k, err := t.keyOf(item)
		if err != nil {
			return nil, err
		}
		v, err := newVersion(item)
		if err != nil {
			return nil, err
		}
		r := t.findOrAdd(k)
		r.current, r.previous = v, v
	}
	return t, nil
}
