package dynamo

import (
	"maps"
	"slices"
	"strings"
)

// child takes one step into v.
func (b bindings) child(v value, s step) value {
	switch {
	case s.name != "":
		return v.fields[b.name(s)]
	case v.kind == kindList && s.index < len(v.elements):
		return v.elements[s.index]
	}
	return value{}
}

// operand evaluates a path, a placeholder or size().
func (b bindings) operand(n *node, item Item) value {
	switch n.op {
	case opValue:
		return b.values[n.placeholder]
	case "size":
		return length(b.operand(n.args[0], item))
	}
	v := value{kind: kindMap, fields: item}
	for _, s := range n.path {
		v = b.child(v, s)
	}
	return v
}

func length(v value) value {
	switch v.kind {
	case kindAbsent, kindNumber, kindBool, kindNull:
		return value{}
	default:
		return number(int64(len(v.text) + len(v.elements) + len(v.fields)))
	}
}

// holds evaluates a condition. A nil condition always holds.
func (b bindings) holds(n *node, item Item) bool {
	if n == nil {
		return true
	}
	switch n.op {
	case "AND":
		return b.holds(n.args[0], item) && b.holds(n.args[1], item)
	case "OR":
		return b.holds(n.args[0], item) || b.holds(n.args[1], item)
	case "NOT":
		return !b.holds(n.args[0], item)
	}
	left := b.operand(n.args[0], item)
	switch n.op {
	case "attribute_exists":
		return left.exists()
	case "attribute_not_exists":
		return !left.exists()
	case "IN":
		return slices.ContainsFunc(n.args[1:], func(arg *node) bool { return equal(left, b.operand(arg, item)) })
	case "BETWEEN":
		return relates(left, ">=", b.operand(n.args[1], item)) && relates(left, "<=", b.operand(n.args[2], item))
	}
	return relates(left, n.op, b.operand(n.args[1], item))
}

func relates(left value, op string, right value) bool {
	sameText := left.kind == right.kind && (left.kind == kindString || left.kind == kindBinary)
	switch op {
	case "=":
		return equal(left, right)
	case "<>":
		return !equal(left, right)
	case "attribute_type":
		return left.exists() && left.kind.String() == right.text
	case "begins_with":
		return sameText && strings.HasPrefix(left.text, right.text)
	case "contains":
		return sameText && strings.Contains(left.text, right.text) || left.hasElement(right)
	}
	if left.kind != right.kind || !left.kind.ordered() {
		return false
	}
	switch order := compare(left, right); {
	case order < 0:
		return op[0] == '<'
	case order > 0:
		return op[0] == '>'
	default:
		return strings.HasSuffix(op, "=")
	}
}

// project keeps the parts of item that a projection selects or an update changes.
func (b bindings) project(list *node, item Item) Item {
	if list == nil {
		return nil
	}
	paths := make([]path, len(list.args))
	for i, n := range list.args {
		paths[i] = n.target()
	}
	return b.prune(value{kind: kindMap, fields: item}, paths).fields
}

// prune keeps the parts of v at the given disjoint paths.
func (b bindings) prune(v value, paths []path) value {
	if len(paths[0]) == 0 {
		return v
	}
	byName, byIndex := map[string][]path{}, map[int][]path{}
	for _, p := range paths {
		if name := b.name(p[0]); name != "" {
			byName[name] = append(byName[name], p[1:])
		} else {
			byIndex[p[0].index] = append(byIndex[p[0].index], p[1:])
		}
	}
	kept := value{kind: v.kind, fields: Item{}}
	for name, rest := range byName {
		if part := b.prune(v.fields[name], rest); part.exists() {
			kept.fields[name] = part
		}
	}
	for _, index := range slices.Sorted(maps.Keys(byIndex)) {
		if part := b.prune(b.child(v, step{index: index}), byIndex[index]); part.exists() {
			kept.elements = append(kept.elements, part)
		}
	}
	if len(kept.fields)+len(kept.elements) == 0 {
		return value{}
	}
	return kept
}
