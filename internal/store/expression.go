package store

import (
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// expression collects the clauses of one request, and their placeholders. Those
// are cut from the clauses' own text, since a busy client makes many expressions.
type expression struct {
	sets, removes, adds, conditions strings.Builder
	names                           map[string]string
	values                          item
	returns                         types.ReturnValue
}

// begin starts a clause with its verb, or goes on with it after a separator.
func begin(clause *strings.Builder, verb, separator string) *strings.Builder {
	if clause.Len() == 0 {
		clause.Grow(128)
		separator = verb
	}
	clause.WriteString(separator)
	return clause
}

// write appends parts to a clause, and returns them as one string.
func write(clause *strings.Builder, parts ...string) string {
	start := clause.Len()
	for _, part := range parts {
		clause.WriteString(part)
	}
	return clause.String()[start:]
}

// name always uses a placeholder: many plain words are reserved.
func (e *expression) name(clause *strings.Builder, attribute string) {
	if e.names == nil {
		e.names = map[string]string{}
	}
	e.names[write(clause, "#", attribute)] = attribute
}

// pair appends an attribute and a value, with some text between them.
func (e *expression) pair(clause *strings.Builder, attribute string, v types.AttributeValue, between ...string) {
	if e.values == nil {
		e.values = item{}
	}
	e.name(clause, attribute)
	write(clause, between...)
	e.values[write(clause, ":v", strconv.Itoa(len(e.values)))] = v
}

func (e *expression) set(attribute string, v types.AttributeValue) {
	e.pair(begin(&e.sets, " SET ", ", "), attribute, v, " = ")
}

func (e *expression) remove(attributes ...string) {
	for _, attribute := range attributes {
		e.name(begin(&e.removes, " REMOVE ", ", "), attribute)
	}
}

// setIf stores v, or leaves the attribute out of the row.
func (e *expression) setIf(present bool, attribute string, v types.AttributeValue) {
	if present {
		e.set(attribute, v)
	} else {
		e.remove(attribute)
	}
}

func (e *expression) increment(attribute string) {
	e.pair(begin(&e.adds, " ADD ", ", "), attribute, number(1), " ")
}

// stamp is for updates that may create their row.
func (e *expression) stamp(kind string) {
	e.set("kind", text(kind))
	e.set("format", number(Format))
}

// condition starts the next condition with the given text.
func (e *expression) condition(opening string) *strings.Builder {
	write(begin(&e.conditions, "", " AND "), opening)
	return &e.conditions
}

func (e *expression) require(attribute, operator string, v types.AttributeValue) {
	e.pair(e.condition(""), attribute, v, " ", operator, " ")
}

func (e *expression) requirePrefix(attribute, prefix string) {
	e.pair(e.condition("begins_with("), attribute, text(prefix), ", ")
	write(&e.conditions, ")")
}

func (e *expression) requirePresent(attribute string) {
	e.name(e.condition("attribute_exists("), attribute)
	write(&e.conditions, ")")
}

func (e *expression) requireAbsent(attribute string) {
	e.name(e.condition("attribute_not_exists("), attribute)
	write(&e.conditions, ")")
}

// requireCounter holds if a counter that starts at 1 is as it was seen.
func (e *expression) requireCounter(attribute string, seen int64) {
	if seen == 0 {
		e.requireAbsent(attribute)
	} else {
		e.require(attribute, "=", number(seen))
	}
}

func (e *expression) updateText() *string {
	return aws.String(strings.TrimSpace(e.sets.String() + e.removes.String() + e.adds.String()))
}

func (e *expression) conditionText() *string {
	if e.conditions.Len() == 0 {
		return nil
	}
	return aws.String(e.conditions.String())
}
