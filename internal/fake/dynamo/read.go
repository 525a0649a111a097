package dynamo

import (
	"slices"
	"sort"
)

const (
	readUnitBytes = 4 << 10
	maxPageBytes  = 1 << 20
)

func (r *request) readUnits(bytes int) float64 {
	if r.consistent {
		return units(bytes, readUnitBytes)
	}
	return units(bytes, readUnitBytes) / 2
}

func (r *request) encodeProjected(v *version) []byte {
	if r.projection == nil {
		return v.json()
	}
	return encodeItem(r.project(r.projection, v.item()))
}

func (db *DB) getItem(r *request, w *response) error {
	t, k, err := db.locate(r)
	if err != nil {
		return err
	}
	v := t.find(k).read(r.stale)
	w.readUnits = r.readUnits(v.size())
	if v != nil {
		w.rawField("Item", r.encodeProjected(v))
	}
	return db.chargeRead(t, k[0], w)
}

// chargeRead charges what a reply has been billed. A throttled one costs nothing.
func (db *DB) chargeRead(t *table, partition value, w *response) error {
	err := db.charge(t, meter{partition: partition.text}, w.readUnits)
	if err != nil {
		w.readUnits = 0
	}
	return err
}

func (db *DB) scan(r *request, w *response) error {
	t, err := db.usableTable(r.TableName)
	if err != nil {
		return err
	}
	return db.page(t, t.rows, r, w)
}

func (db *DB) query(r *request, w *response) error {
	t, err := db.usableTable(r.TableName)
	if err != nil {
		return err
	}
	terms, err := r.keyTerms(t)
	if err != nil {
		return err
	}
	if r.condition != nil {
		err := r.condition.walk(func(n *node) error {
			if n.op == opPath && t.isKey(r.name(n.path[0])) {
				return invalid("Filter Expression can only contain non-primary key attributes, not %s", r.name(n.path[0]))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if r.startKey != nil && !r.holds(r.keyCondition, r.startKey) {
		return invalid("The provided starting key is outside query boundaries based on provided conditions")
	}
	rows := t.rows
	for i, term := range terms {
		if term != nil {
			rows = r.narrow(rows, i, term)
		}
	}
	if err := db.page(t, rows, r, w); err != nil {
		return err
	}
	return db.chargeRead(t, r.values[terms[0].args[1].placeholder], w)
}

// keyTerms splits a key condition into its terms on the partition key and on the sort key.
func (r *request) keyTerms(t *table) (terms [2]*node, err error) {
	if r.keyCondition == nil {
		return terms, invalid("KeyConditionExpression must be specified")
	}
	given := []*node{r.keyCondition}
	if r.keyCondition.op == "AND" {
		given = r.keyCondition.args
	}
	for _, term := range given {
		if !slices.Contains([]string{"=", "<", "<=", ">", ">=", "BETWEEN", "begins_with"}, term.op) {
			return terms, invalid("Invalid operator used in KeyConditionExpression: %s", term.op)
		}
		subject := term.args[0].path
		i := slices.IndexFunc(t.keys, func(a keyAttribute) bool { return len(subject) == 1 && a.name == r.name(subject[0]) })
		if i < 0 || terms[i] != nil {
			return terms, invalid("Query condition missed key schema element: each term must start with a different key attribute")
		}
		for _, arg := range term.args[1:] {
			if err := t.keys[i].check(r.values[arg.placeholder]); err != nil {
				return terms, err
			}
		}
		terms[i] = term
	}
	if terms[0] == nil || terms[0].op != "=" {
		return terms, invalid("Query condition missed key schema element: %s must be tested for equality", t.keys[0].name)
	}
	return terms, nil
}

// narrow returns the run of rows that satisfy a term on one part of the key, by which they are sorted.
func (r *request) narrow(rows []*row, part int, term *node) []*row {
	first, last := r.values[term.args[1].placeholder], r.values[term.args[len(term.args)-1].placeholder]
	startOp, endOp := ">=", term.op
	switch term.op {
	case "<", "<=":
		startOp = ""
	case ">":
		startOp = ">"
	case "BETWEEN":
		endOp = "<="
	}
	if startOp != "" {
		rows = rows[sort.Search(len(rows), func(i int) bool { return relates(rows[i].key[part], startOp, first) }):]
	}
	return rows[:sort.Search(len(rows), func(i int) bool { return !relates(rows[i].key[part], endOp, last) })]
}

// afterStartKey drops the rows that earlier pages have covered.
func (r *request) afterStartKey(t *table, rows []*row) ([]*row, error) {
	if r.startKey == nil {
		return rows, nil
	}
	start, err := t.exactKey(r.startKey)
	if err != nil {
		return nil, err
	}
	i, found := search(rows, start)
	switch {
	case r.backward:
		return rows[:i], nil
	case found:
		return rows[i+1:], nil
	}
	return rows[i:], nil
}

// page answers a Query or Scan. As on AWS, limits and billing apply before the filter,
// and a full page has a LastEvaluatedKey even if nothing follows.
func (db *DB) page(t *table, rows []*row, r *request, w *response) error {
	if r.selection != "" && (r.selection == "SPECIFIC_ATTRIBUTES") != (r.projection != nil) {
		return invalid("Select must be SPECIFIC_ATTRIBUTES if, and only if, there is a ProjectionExpression")
	}
	rows, err := r.afterStartKey(t, rows)
	if err != nil {
		return err
	}
	inOrder := slices.All(rows)
	if r.backward {
		inOrder = slices.Backward(rows)
	}
	var matches []*version
	var scanned, bytes int
	for _, row := range inOrder {
		v := row.read(r.stale)
		if v == nil {
			continue
		}
		scanned++
		bytes += v.size()
		if r.holds(r.condition, v.item()) {
			matches = append(matches, v)
		}
		if scanned == r.limit || scanned == db.options.PageItems || bytes >= maxPageBytes {
			w.rawField("LastEvaluatedKey", encodeItem(t.keyItem(row.key)))
			break
		}
	}
	w.readUnits = r.readUnits(bytes)
	w.FieldStart("Count")
	w.Int(len(matches))
	w.FieldStart("ScannedCount")
	w.Int(scanned)
	if r.selection != "COUNT" {
		w.FieldStart("Items")
		w.ArrStart()
		for _, v := range matches {
			w.Raw(r.encodeProjected(v))
		}
		w.ArrEnd()
	}
	return nil
}
