package tablestream

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/go-faster/jx"
)

// keyWriter makes partition keys. Users store them, so their form must never change: JSON of the
// key's attributes, sorted by name, with no spaces and no escape that JSON does not demand.
//
//	{"id":{"S":"a"},"version":{"N":"1.5"}}
type keyWriter struct {
	in         jx.Decoder
	attributes []keyAttribute
	out        []byte
}

type keyAttribute struct{ name, kind, value string }

// text takes a record's Keys. It returns "" if they have no attribute.
func (w *keyWriter) text(keys []byte) (string, error) {
	w.in.ResetBytes(keys)
	w.attributes = w.attributes[:0]
	err := w.in.Obj(func(in *jx.Decoder, name string) error {
		return in.Obj(func(in *jx.Decoder, kind string) error {
			if in.Next() == jx.Null {
				return in.Null()
			}
			value, err := in.Str()
			if kind == "N" {
				value = plainNumber(value)
			}
			w.attributes = append(w.attributes, keyAttribute{name, kind, value})
			return err
		})
	})
	if err != nil || len(w.attributes) == 0 {
		return "", err
	}
	slices.SortFunc(w.attributes, func(a, b keyAttribute) int { return strings.Compare(a.name, b.name) })
	w.out = w.out[:0]
	before := "{"
	for _, attribute := range w.attributes {
		w.quote(before, attribute.name)
		w.quote(":{", attribute.kind)
		w.quote(":", attribute.value)
		before = "},"
	}
	w.out = append(w.out, "}}"...)
	return string(w.out), nil
}

func (w *keyWriter) quote(before, text string) {
	w.out = append(w.out, before...)
	w.out = append(w.out, '"')
	for _, b := range []byte(text) {
		switch {
		case b == '"', b == '\\':
			w.out = append(w.out, '\\', b)
		case b < ' ':
			w.out = fmt.Appendf(w.out, `\u%04x`, b)
		default:
			w.out = append(w.out, b)
		}
	}
	w.out = append(w.out, '"')
}

// maxExponentLength keeps a number that DynamoDB would not take from costing much to write out.
const maxExponentLength = len("e-1000")

// plainNumber gives equal numbers one text, since 1, 1.0 and 1E0 are the key of one item.
func plainNumber(text string) string {
	exponent := strings.IndexAny(text, "eE")
	isPlain := isDecimal(text) && text[0] != '0'
	if isPlain || exponent >= 0 && len(text)-exponent > maxExponentLength {
		return text
	}
	n, valid := new(big.Rat).SetString(text)
	if !valid {
		return text
	}
	decimals, _ := n.FloatPrec()
	return n.FloatString(decimals)
}
