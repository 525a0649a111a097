package dynamo

import (
	"maps"
	"slices"

	"github.com/go-faster/jx"
)

const maxNesting = 32

func decodeItem(d *jx.Decoder, depth int) (Item, error) {
	item := Item{}
	err := d.Obj(func(d *jx.Decoder, name string) (err error) {
		if name == "" {
			return invalid("An attribute name must not be empty")
		}
		item[name], err = decodeValue(d, depth)
		return err
	})
	return item, err
}

func decodeValue(d *jx.Decoder, depth int) (v value, err error) {
	if depth > maxNesting {
		return v, invalid("Nesting levels have exceeded the limit of %d", maxNesting)
	}
	err = d.ObjBytes(func(d *jx.Decoder, name []byte) (err error) {
		k := kindNamed(string(name))
		if k == kindAbsent || v.exists() {
			return invalid("An AttributeValue must contain exactly one of the supported data types, but has %q", string(name))
		}
		v, err = decodeContent(d, k, depth)
		return err
	})
	if err == nil && !v.exists() {
		err = invalid("Supplied AttributeValue is empty, must contain exactly one of the supported data types")
	}
	return v, err
}

func decodeContent(d *jx.Decoder, k kind, depth int) (v value, err error) {
	v.kind = k
	switch k {
	case kindString:
		v.text, err = d.Str()
	case kindNumber:
		if v.text, err = d.Str(); err == nil {
			v.text, err = canonicalNumber(v.text)
		}
	case kindBinary:
		var raw []byte
		raw, err = d.Base64()
		v.text = string(raw)
	case kindBool:
		v.truth, err = d.Bool()
	case kindNull:
		var isNull bool
		if isNull, err = d.Bool(); err == nil && !isNull {
			err = invalid("Null attribute value types must have the value of true")
		}
	case kindMap:
		v.fields, err = decodeItem(d, depth+1)
	case kindList:
		err = d.Arr(func(d *jx.Decoder) error {
			element, err := decodeValue(d, depth+1)
			v.elements = append(v.elements, element)
			return err
		})
	default:
		v.elements, err = decodeSet(d, k)
	}
	return v, err
}

func decodeSet(d *jx.Decoder, k kind) (members []value, err error) {
	err = d.Arr(func(d *jx.Decoder) error {
		member, err := decodeContent(d, k.member(), 0)
		members = append(members, member)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(members) == 0 {
		return nil, invalid("A set of type %s may not be empty", k)
	}
	slices.SortFunc(members, compare)
	if len(slices.CompactFunc(members, equal)) < len(members) {
		return nil, invalid("A set of type %s contains duplicates", k)
	}
	return members, nil
}

// encodeItem sorts the attributes, so that equal items give equal bytes.
func encodeItem(item Item) []byte {
	var e jx.Encoder
	encodeContent(&e, value{kind: kindMap, fields: item})
	return e.Bytes()
}

func encodeValue(e *jx.Encoder, v value) {
	e.ObjStart()
	e.FieldStart(v.kind.String())
	encodeContent(e, v)
	e.ObjEnd()
}

func encodeContent(e *jx.Encoder, v value) {
	switch v.kind {
	case kindString, kindNumber:
		e.Str(v.text)
	case kindBinary:
		e.Base64([]byte(v.text))
	case kindBool, kindNull:
		e.Bool(v.truth || v.kind == kindNull)
	case kindMap:
		e.ObjStart()
		for _, name := range slices.Sorted(maps.Keys(v.fields)) {
			e.FieldStart(name)
			encodeValue(e, v.fields[name])
		}
		e.ObjEnd()
	default:
		e.ArrStart()
		for _, element := range v.elements {
			if v.kind == kindList {
				encodeValue(e, element)
			} else {
				encodeContent(e, element)
			}
		}
		e.ArrEnd()
	}
}
