package dynamo

import "slices"

// Snapshot is a table's items at one moment, in key order.
type Snapshot struct {
	table string
	rows  []row
}

// Items returns what the table held.
func (s Snapshot) Items() []Item {
	items := make([]Item, len(s.rows))
	for i, r := range s.rows {
		items[i] = r.current.item()
	}
	return items
}

// Snapshot copies a table's items. A missing table has none.
func (db *DB) Snapshot(table string) Snapshot {
	db.mu.Lock()
	defer db.mu.Unlock()
	s := Snapshot{table: table}
	if t := db.tables[table]; t != nil {
		for _, r := range t.rows {
			if r.current != nil {
				s.rows = append(s.rows, *r)
			}
		}
	}
	return s
}

// Restore puts a table back as it was, in one step, if it still exists. The
// OnWrite functions see each item that changes.
func (db *DB) Restore(s Snapshot) {
	db.mu.Lock()
	defer db.mu.Unlock()
	t := db.tables[s.table]
	if t == nil {
		return
	}
	for _, r := range t.rows {
		if _, kept := slices.BinarySearchFunc(s.rows, &r.key, func(old row, k *key) int { return compareKeys(&old.key, k) }); !kept {
			db.store(t, r, nil)
		}
	}
	for _, old := range s.rows {
		db.store(t, t.findOrAdd(old.key), old.current)
	}
}

// DeleteRow deletes the item with the given partition key and sort key, both
// strings, and reports whether there was one. The OnWrite functions see it.
func (db *DB) DeleteRow(table, partitionKey, sortKey string) bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	t := db.tables[table]
	if t == nil {
		return false
	}
	i := slices.IndexFunc(t.rows, func(r *row) bool {
		return r.current != nil && r.key[0].text == partitionKey && r.key[1].text == sortKey
	})
	if i >= 0 {
		db.store(t, t.rows[i], nil)
	}
	return i >= 0
}
