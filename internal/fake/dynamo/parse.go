package dynamo

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	maxExpressionBytes = 4096
	maxInOperands      = 100
)

// The words that AWS does not allow as bare attribute names, in upper case.
//
//go:embed reserved.txt
var reservedText string

var (
	reservedWords = sync.OnceValue(func() []string { return slices.Sorted(strings.FieldsSeq(reservedText)) })
	tokenSyntax   = regexp.MustCompile(`[#:]?\w+|<>|<=|>=|\S`)
	comparators   = []string{"=", "<>", "<", "<=", ">", ">="}
	updateVerbs   = []string{"SET", "REMOVE", "ADD", "DELETE"}
	// predicateArity lists the functions that are conditions rather than operands.
	predicateArity = map[string]int{
		"attribute_exists": 1, "attribute_not_exists": 1, "attribute_type": 2, "begins_with": 2, "contains": 2,
	}
)

// Operators of nodes that have no token of their own.
const (
	opPath  = "path"
	opValue = "value"
	opList  = "list" // The paths of a projection, or the actions of an update.
)

// node is part of a parsed expression. Placeholders stay unresolved, so requests can share it.
type node struct {
	op            string // An operator, function name or update verb, or one of the constants above.
	args          []*node
	path          path   // For opPath.
	placeholder   string // For opValue.
	parenthesized bool
}

// step is an attribute name or a #placeholder or, if name is empty, a list index.
type step struct {
	name  string
	index int
}

type path []step

// walk calls visit for n and everything below it, until visit fails.
func (n *node) walk(visit func(*node) error) error {
	for _, arg := range n.args {
		if err := arg.walk(visit); err != nil {
			return err
		}
	}
	return visit(n)
}

// parser descends recursively. The first error ends the input, which unwinds every rule.
type parser struct {
	tokens []string
	err    error
}

// parse reads the expression in the named request field.
func parse(field, text string) (*node, error) {
	if len(text) > maxExpressionBytes {
		return nil, invalid("Invalid %s: longer than %d bytes", field, maxExpressionBytes)
	}
	p := parser{tokens: tokenSyntax.FindAllString(text, -1)}
	var root *node
	switch field {
	case fieldUpdate:
		root = p.update()
	case fieldProjection:
		root = &node{op: opList, args: p.list(p.path)}
	default:
		root = p.condition()
	}
	if len(p.tokens) > 0 {
		p.unexpected(p.next())
	}
	if p.err != nil {
		return nil, invalid("Invalid %s: %v", field, p.err)
	}
	return root, nil
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	p.tokens = nil
}

func (p *parser) unexpected(token string) { p.fail("Syntax error; token: %q", token) }

func (p *parser) peek(ahead int) string {
	if ahead >= len(p.tokens) {
		return "<EOF>"
	}
	return p.tokens[ahead]
}

func (p *parser) next() string {
	token := p.peek(0)
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return token
}

func (p *parser) accept(token string) bool {
	found := strings.EqualFold(p.peek(0), token)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.unexpected(p.next())
	}
}

func (p *parser) list(element func() *node) []*node {
	elements := []*node{element()}
	for p.accept(",") {
		elements = append(elements, element())
	}
	return elements
}

func (p *parser) chain(op string, term func() *node) *node {
	n := term()
	for p.accept(op) {
		n = &node{op: op, args: []*node{n, term()}}
	}
	return n
}

// group reads what follows an opening parenthesis.
func (p *parser) group(inner func() *node) *node {
	n := inner()
	p.expect(")")
	if n.parenthesized {
		p.fail("The expression has redundant parentheses")
	}
	n.parenthesized = true
	return n
}

func (p *parser) condition() *node {
	return p.chain("OR", func() *node { return p.chain("AND", p.predicate) })
}

func (p *parser) predicate() *node {
	if p.accept("NOT") {
		return &node{op: "NOT", args: []*node{p.predicate()}}
	}
	if p.accept("(") {
		return p.group(p.condition)
	}
	if arity, ok := predicateArity[p.peek(0)]; ok && p.peek(1) == "(" {
		return p.call(arity, p.conditionOperand)
	}
	n := &node{args: []*node{p.conditionOperand()}}
	switch n.op = strings.ToUpper(p.next()); {
	case slices.Contains(comparators, n.op):
		n.args = append(n.args, p.conditionOperand())
	case n.op == "BETWEEN":
		n.args = append(n.args, p.conditionOperand())
		p.expect("AND")
		n.args = append(n.args, p.conditionOperand())
	case n.op == "IN":
		p.expect("(")
		n.args = append(n.args, p.list(p.conditionOperand)...)
		p.expect(")")
		if len(n.args)-1 > maxInOperands {
			p.fail("The IN operator takes at most %d operands", maxInOperands)
		}
	default:
		p.unexpected(n.op)
	}
	return n
}

func (p *parser) call(arity int, operand func() *node) *node {
	n := &node{op: p.next()}
	p.expect("(")
	n.args = p.list(operand)
	p.expect(")")
	if len(n.args) != arity {
		p.fail("Incorrect number of operands for function %s: %d", n.op, len(n.args))
	}
	if (strings.HasPrefix(n.op, "attribute_") || n.op == "if_not_exists") && n.args[0].op != opPath {
		p.fail("Function %s requires a document path", n.op)
	}
	return n
}

func (p *parser) conditionOperand() *node {
	if p.peek(0) == "size" && p.peek(1) == "(" {
		return p.call(1, p.plainOperand)
	}
	return p.plainOperand()
}

func (p *parser) plainOperand() *node {
	if p.peek(1) == "(" {
		p.fail("Function %s is unknown or not allowed here", p.peek(0))
	}
	if p.peek(0)[0] == ':' {
		return p.value()
	}
	return p.path()
}

func (p *parser) value() *node {
	token := p.next()
	if len(token) < 2 || token[0] != ':' {
		p.unexpected(token)
	}
	return &node{op: opValue, placeholder: token}
}

func (p *parser) path() *node {
	n := &node{op: opPath, path: path{p.name()}}
	for {
		switch {
		case p.accept("."):
			n.path = append(n.path, p.name())
		case p.accept("["):
			token := p.next()
			index, err := strconv.Atoi(token)
			if err != nil {
				p.unexpected(token)
			}
			p.expect("]")
			n.path = append(n.path, step{index: index})
		default:
			return n
		}
	}
}

func (p *parser) name() step {
	token := p.next()
	upper := strings.ToUpper(token)
	if _, reserved := slices.BinarySearch(reservedWords(), upper); reserved {
		p.fail("Attribute name is a reserved keyword; reserved keyword: %s", token)
	}
	isPlaceholder := token[0] == '#' && len(token) > 1
	if !isPlaceholder && (upper[0] < 'A' || upper[0] > 'Z') {
		p.unexpected(token)
	}
	return step{name: token}
}

// update returns a list of actions. Each has its verb as operator and its target as first argument.
func (p *parser) update() *node {
	root := &node{op: opList}
	for len(root.args) == 0 || len(p.tokens) > 0 {
		verb := strings.ToUpper(p.next())
		if !slices.Contains(updateVerbs, verb) {
			p.unexpected(verb)
		}
		if slices.ContainsFunc(root.args, func(action *node) bool { return action.op == verb }) {
			p.fail("The %s section can only be used once in an update expression", verb)
		}
		root.args = append(root.args, p.list(func() *node { return p.action(verb) })...)
	}
	return root
}

func (p *parser) action(verb string) *node {
	n := &node{op: verb, args: []*node{p.path()}}
	switch verb {
	case "SET":
		p.expect("=")
		n.args = append(n.args, p.sum())
	case "ADD", "DELETE":
		n.args = append(n.args, p.value())
	}
	return n
}

func (p *parser) sum() *node {
	if p.accept("(") {
		return p.group(p.sum)
	}
	left := p.updateOperand()
	if op := p.peek(0); op == "+" || op == "-" {
		return &node{op: p.next(), args: []*node{left, p.updateOperand()}}
	}
	return left
}

func (p *parser) updateOperand() *node {
	if name := p.peek(0); (name == "if_not_exists" || name == "list_append") && p.peek(1) == "(" {
		return p.call(2, p.updateOperand)
	}
	return p.plainOperand()
}
