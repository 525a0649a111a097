package dynamo

import (
	"maps"
	"slices"
)

// bindings holds what a request's placeholders stand for.
type bindings struct {
	names  map[string]string
	values Item
}

// name resolves a step. The result is empty for a list index.
func (b bindings) name(s step) string {
	if s.name != "" && s.name[0] == '#' {
		return b.names[s.name]
	}
	return s.name
}

// check applies the rules that depend on the placeholders but on no item.
// Like AWS, it rejects a bad operand even in a branch that would never be evaluated.
func (b bindings) check(expressions []*node) error {
	used := make(map[string]bool, len(b.names)+len(b.values))
	visit := func(n *node) error {
		for _, s := range n.path {
			if s.name != "" && s.name[0] == '#' {
				if b.names[s.name] == "" {
					return invalid("An expression attribute name used in the document path is not defined; attribute name: %s", s.name)
				}
				used[s.name] = true
			}
		}
		if n.op == opValue {
			if !b.values.Has(n.placeholder) {
				return invalid("An expression attribute value used in expression is not defined; attribute value: %s", n.placeholder)
			}
			used[n.placeholder] = true
		}
		return b.checkOperands(n)
	}
	for _, root := range expressions {
		if err := root.walk(visit); err != nil {
			return err
		}
	}
	if len(used) < len(b.names)+len(b.values) {
		given := slices.AppendSeq(slices.Collect(maps.Keys(b.names)), maps.Keys(b.values))
		slices.Sort(given)
		return invalid("Values provided in ExpressionAttributeNames or ExpressionAttributeValues unused in expressions: %v",
			slices.DeleteFunc(given, func(placeholder string) bool { return used[placeholder] }))
	}
	return nil
}

func (b bindings) checkOperands(n *node) error {
	for _, arg := range n.args {
		if v := b.values[arg.placeholder]; v.exists() && !accepts(n.op, v) {
			return invalid("Incorrect operand type for operator or function; operator or function: %s, operand type: %s", n.op, v.kind)
		}
	}
	switch n.op {
	case opList:
		return b.checkDisjoint(n.args)
	case "BETWEEN":
		low, high := b.values[n.args[1].placeholder], b.values[n.args[2].placeholder]
		if low.exists() && high.exists() && (low.kind != high.kind || compare(low, high) > 0) {
			return invalid("The BETWEEN operator requires bounds of one type, the lower one first")
		}
	case "=", "<>", "<", "<=", ">", ">=", "begins_with", "contains":
		left, right := n.args[0].path, n.args[1].path
		if left != nil && slices.EqualFunc(left, right, b.sameStep) {
			return invalid("The first operand must be distinct from the remaining operands for operator or function %s", n.op)
		}
	}
	return nil
}

// accepts reports whether v can be an operand of op.
func accepts(op string, v value) bool {
	switch op {
	case "<", "<=", ">", ">=", "BETWEEN":
		return v.kind.ordered()
	case "begins_with":
		return v.kind == kindString || v.kind == kindBinary
	case "attribute_type":
		return v.kind == kindString && kindNamed(v.text) != kindAbsent
	case "size":
		return length(v).exists()
	case "+", "-":
		return v.kind == kindNumber
	case "list_append":
		return v.kind == kindList
	case "ADD":
		return v.kind == kindNumber || v.kind.isSet()
	case "DELETE":
		return v.kind.isSet()
	}
	return true
}

// target returns the path that an update action changes or a projection selects.
func (n *node) target() path {
	if n.op == opPath {
		return n.path
	}
	return n.args[0].path
}

func (b bindings) sameStep(x, y step) bool { return x.index == y.index && b.name(x) == b.name(y) }

func (b bindings) checkDisjoint(nodes []*node) error {
	for i, n := range nodes {
		for _, earlier := range nodes[:i] {
			x, y := n.target(), earlier.target()
			for len(x) > 0 && len(y) > 0 && b.sameStep(x[0], y[0]) {
				x, y = x[1:], y[1:]
			}
			if len(x) == 0 || len(y) == 0 || (x[0].name == "") != (y[0].name == "") {
				return invalid("Two document paths overlap or conflict with each other under %s; must remove or rewrite one of these paths",
					b.name(n.target()[0]))
			}
		}
	}
	return nil
}
