package dynamo

import (
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// expression collects the clauses of one request, and their placeholders.
type expression struct {
	sets, removes, adds, conditions []string
	names                           map[string]string
	values                          item
	returns                         types.ReturnValue
}

// name always uses a placeholder: many plain words are reserved.
func (e *expression) name(attribute string) string {
	if e.names == nil {
		e.names = map[string]string{}
	}
	e.names["#"+attribute] = attribute
	return "#" + attribute
}

func (e *expression) value(v types.AttributeValue) string {
	if e.values == nil {
		e.values = item{}
	}
	placeholder := ":v" + strconv.Itoa(len(e.values))
	e.values[placeholder] = v
	return placeholder
}

func (e *expression) compare(attribute, operator string, v types.AttributeValue) string {
	return e.name(attribute) + " " + operator + " " + e.value(v)
}

func (e *expression) set(attribute string, v types.AttributeValue) {
	e.sets = append(e.sets, e.compare(attribute, "=", v))
}

func (e *expression) remove(attributes ...string) {
	for _, attribute := range attributes {
		e.removes = append(e.removes, e.name(attribute))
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
	e.adds = append(e.adds, e.name(attribute)+" "+e.value(number(1)))
}

// stamp is for updates that may create their row.
func (e *expression) stamp(kind string) {
	e.set("kind", text(kind))
	e.set("format", number(Format))
}

func (e *expression) require(attribute, operator string, v types.AttributeValue) {
	e.conditions = append(e.conditions, e.compare(attribute, operator, v))
}

func (e *expression) requirePrefix(attribute, prefix string) {
	e.conditions = append(e.conditions, "begins_with("+e.name(attribute)+", "+e.value(text(prefix))+")")
}

func (e *expression) requirePresent(attribute string) {
	e.conditions = append(e.conditions, "attribute_exists("+e.name(attribute)+")")
}

func (e *expression) requireAbsent(attribute string) {
	e.conditions = append(e.conditions, "attribute_not_exists("+e.name(attribute)+")")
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
	var clauses []string
	add := func(verb string, parts []string) {
		if len(parts) > 0 {
			clauses = append(clauses, verb+" "+strings.Join(parts, ", "))
		}
	}
	add("SET", e.sets)
	add("REMOVE", e.removes)
	add("ADD", e.adds)
	return aws.String(strings.Join(clauses, " "))
}

func (e *expression) conditionText() *string {
	if len(e.conditions) == 0 {
		return nil
	}
	return aws.String(strings.Join(e.conditions, " AND "))
}
