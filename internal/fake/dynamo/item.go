package dynamo

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Item is a stored item, or a map inside one. Versions share memory, so it must not be modified.
// Its accessors return the zero value for an attribute that is absent or of another type.
type Item map[string]value

// Has reports whether the attribute exists.
func (it Item) Has(name string) bool { return it[name].exists() }

// String returns an attribute of type S.
func (it Item) String(name string) string { return it.text(name, kindString) }

// Bytes returns an attribute of type B.
func (it Item) Bytes(name string) []byte { return []byte(it.text(name, kindBinary)) }

// Int returns an attribute of type N that holds an integer.
func (it Item) Int(name string) int64 {
	n, _ := strconv.ParseInt(it.text(name, kindNumber), 10, 64)
	return n
}

// Float returns an attribute of type N.
func (it Item) Float(name string) float64 {
	n, _ := strconv.ParseFloat(it.text(name, kindNumber), 64)
	return n
}

// Bool returns an attribute of type BOOL.
func (it Item) Bool(name string) bool { return it[name].truth }

// Map returns an attribute of type M.
func (it Item) Map(name string) Item { return it[name].fields }

// Strings returns the members of a string set, or the strings in a list.
func (it Item) Strings(name string) []string {
	var texts []string
	for _, element := range it[name].elements {
		if element.kind == kindString {
			texts = append(texts, element.text)
		}
	}
	return texts
}

func (it Item) text(name string, k kind) string {
	if v := it[name]; v.kind == k {
		return v.text
	}
	return ""
}

// size is the size in bytes by which AWS limits and bills an item.
func (it Item) size() int {
	total := 0
	for name, v := range it {
		total += len(name) + v.size()
	}
	return total
}

type kind uint8

const (
	kindAbsent kind = iota
	kindString
	kindNumber
	kindBinary
	kindStringSet
	kindNumberSet
	kindBinarySet
	kindBool
	kindNull
	kindList
	kindMap
)

var kindNames = []string{"", "S", "N", "B", "SS", "NS", "BS", "BOOL", "NULL", "L", "M"}

// kindNamed returns kindAbsent for an unknown name.
func kindNamed(name string) kind { return kind(max(0, slices.Index(kindNames, name))) }

func (k kind) String() string { return kindNames[k] }
func (k kind) ordered() bool  { return k >= kindString && k <= kindBinary }
func (k kind) isSet() bool    { return k >= kindStringSet && k <= kindBinarySet }
func (k kind) member() kind   { return k - kindStringSet + kindString }

// value is an immutable attribute value. The zero value stands for a missing attribute.
type value struct {
	kind     kind
	truth    bool    // BOOL
	text     string  // S, N, and the raw bytes of B
	elements []value // L, and the sorted members of a set
	fields   Item    // M
}

func (v value) exists() bool { return v.kind != kindAbsent }

func (v value) size() int {
	total := 0
	for _, element := range v.elements {
		total += element.size()
	}
	switch v.kind {
	case kindNumber:
		return (significantDigits(v.text)+1)/2 + 1
	case kindBool, kindNull:
		return 1
	case kindList, kindMap:
		return 3 + len(v.elements) + len(v.fields) + total + v.fields.size()
	default:
		return len(v.text) + total
	}
}

func equal(a, b value) bool {
	return a.exists() && a.kind == b.kind && a.truth == b.truth && a.text == b.text &&
		slices.EqualFunc(a.elements, b.elements, equal) && maps.EqualFunc(a.fields, b.fields, equal)
}

// compare orders two values of the same ordered kind.
func compare(a, b value) int {
	if a.kind == kindNumber {
		return compareNumbers(a.text, b.text)
	}
	return strings.Compare(a.text, b.text)
}

func (v value) hasElement(element value) bool {
	return slices.ContainsFunc(v.elements, func(e value) bool { return equal(e, element) })
}
