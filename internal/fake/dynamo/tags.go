package dynamo

import (
	"maps"
	"strings"
	"unicode/utf8"
)

// Tags returns a table's tags.
func (db *DB) Tags(table string) map[string]string {
	db.mu.Lock()
	defer db.mu.Unlock()
	if t := db.tables[table]; t != nil {
		return maps.Clone(t.tags)
	}
	return nil
}

func (db *DB) tagResource(r *request, _ *response) error {
	t := db.tables[r.TableName]
	if t == nil {
		return tableNotFound(r.TableName)
	}
	return t.addTags(r)
}

// addTags replaces the value of a key that the table has.
func (t *table) addTags(r *request) error {
	tags := map[string]string{}
	maps.Copy(tags, t.tags)
	for _, tag := range r.tags {
		if tag.Key == "" || utf8.RuneCountInString(tag.Key) > 128 || utf8.RuneCountInString(tag.Value) > 256 || strings.HasPrefix(tag.Key, "aws:") {
			return invalid("The tag %q must have a key of 1 to 128 characters without the prefix aws:, and a value of at most 256", tag.Key)
		}
		tags[tag.Key] = tag.Value
	}
	if len(tags) > 50 {
		return invalid("A table can have at most 50 tags")
	}
	t.tags = tags
	return nil
}
