package dynamo

import (
	"cmp"
	"maps"
	"slices"
)

var (
	errOperandType    = invalid("An operand in the update expression has an incorrect data type")
	errOperandMissing = invalid("The provided expression refers to an attribute that does not exist in the item")
	errUpdatePath     = invalid("The document path provided in the update expression is invalid for update")
)

// apply returns item as an update expression leaves it. Every operand sees the item as it was.
func (b bindings) apply(update *node, item Item) (Item, error) {
	if update == nil {
		return item, nil
	}
	root := value{kind: kindMap, fields: maps.Clone(item)}
	var removals []path
	for _, action := range update.args {
		result, err := b.result(action, item)
		if err != nil {
			return nil, err
		}
		if !result.exists() {
			removals = append(removals, action.target())
		} else if err := b.store(&root, action.target(), result); err != nil {
			return nil, err
		}
	}
	// Removing a list element shifts those after it, so the highest indexes go first.
	slices.SortFunc(removals, func(x, y path) int {
		return slices.CompareFunc(y, x, func(s, t step) int { return cmp.Compare(s.index, t.index) })
	})
	for _, p := range removals {
		if err := b.store(&root, p, value{}); err != nil {
			return nil, err
		}
	}
	return root.fields, nil
}

// result returns what an action leaves at its target.
func (b bindings) result(action *node, item Item) (value, error) {
	switch action.op {
	case "REMOVE":
		return value{}, nil
	case "SET":
		return b.compute(action.args[1], item)
	}
	current, given := b.operand(action.args[0], item), b.operand(action.args[1], item)
	switch {
	case current.exists() && current.kind != given.kind:
		return value{}, errOperandType
	case action.op == "DELETE":
		current.elements = slices.DeleteFunc(slices.Clone(current.elements), given.hasElement)
		if len(current.elements) == 0 {
			return value{}, nil
		}
		return current, nil
	case given.kind == kindNumber:
		return addNumbers(cmp.Or(current.text, "0"), given.text, 1)
	}
	union := slices.Concat(current.elements, given.elements)
	slices.SortFunc(union, compare)
	return value{kind: given.kind, elements: slices.CompactFunc(union, equal)}, nil
}

// compute evaluates the right side of a SET action.
func (b bindings) compute(n *node, item Item) (value, error) {
	switch n.op {
	case opPath, opValue:
		if v := b.operand(n, item); v.exists() {
			return v, nil
		}
		return value{}, errOperandMissing
	case "if_not_exists":
		if v := b.operand(n.args[0], item); v.exists() {
			return v, nil
		}
		return b.compute(n.args[1], item)
	}
	left, errLeft := b.compute(n.args[0], item)
	right, errRight := b.compute(n.args[1], item)
	switch err := cmp.Or(errLeft, errRight); {
	case err != nil:
		return value{}, err
	case !accepts(n.op, left) || !accepts(n.op, right):
		return value{}, errOperandType
	case n.op == "+":
		return addNumbers(left.text, right.text, 1)
	case n.op == "-":
		return addNumbers(left.text, right.text, -1)
	}
	return value{kind: kindList, elements: slices.Concat(left.elements, right.elements)}, nil
}

// store puts v at p inside parent, or removes what is there if v is absent.
// It changes parent in place and copies what lies below, which older versions still share.
func (b bindings) store(parent *value, p path, v value) error {
	name, index := b.name(p[0]), p[0].index
	if name != "" && parent.kind != kindMap || name == "" && parent.kind != kindList {
		return errUpdatePath
	}
	if len(p) > 1 {
		child := b.child(*parent, p[0])
		child.fields, child.elements = maps.Clone(child.fields), slices.Clone(child.elements)
		if err := b.store(&child, p[1:], v); err != nil {
			return err
		}
		v = child
	}
	inList := index < len(parent.elements)
	switch {
	case name != "" && v.exists():
		parent.fields[name] = v
	case name != "":
		delete(parent.fields, name)
	case inList && v.exists():
		parent.elements[index] = v
	case inList:
		parent.elements = slices.Delete(parent.elements, index, index+1)
	case v.exists():
		parent.elements = append(parent.elements, v)
	}
	return nil
}
