package reply

import (
	"bytes"
	"math"
	"strconv"
	"time"
)

// exactDigits is how many decimal digits a float64 always holds exactly.
const exactDigits = 15

var powersOfTen = [exactDigits + 1]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15}

// timestamps remembers the last one read: records that were put together mostly share theirs.
type timestamps struct {
	text  []byte // with the byte that ended it
	nanos int64
}

// cut is cutTimestamp.
func (t *timestamps) cut(b []byte) (nanos int64, rest []byte, ok bool) {
	if len(t.text) > 0 && bytes.HasPrefix(b, t.text) {
		return t.nanos, b[len(t.text)-1:], true
	}
	if nanos, rest, ok = cutTimestamp(b); ok && len(rest) > 0 {
		t.text, t.nanos = append(t.text[:0], b[:len(b)-len(rest)+1]...), nanos
	}
	return nanos, rest, ok
}

// cutTimestamp reads the unsigned JSON number that b starts with as seconds
// since the epoch, and returns nanoseconds. The result has to be the SDK's, which goes
// through a float64 and so can be a millisecond short of the decimal value.
func cutTimestamp(b []byte) (nanos int64, rest []byte, ok bool) {
	mantissa, whole := readDigits(0, b)
	if whole == 0 || whole > 1 && b[0] == '0' {
		return 0, nil, false
	}
	rest = b[whole:]
	var decimals, exponent, exponentDigits int64
	if hasPrefix(rest, ".") {
		if mantissa, decimals = readDigits(mantissa, rest[1:]); decimals == 0 {
			return 0, nil, false
		}
		rest = rest[1+decimals:]
	}
	if hasPrefix(rest, "E") || hasPrefix(rest, "e") {
		rest = rest[1:]
		negative := hasPrefix(rest, "-")
		if negative || hasPrefix(rest, "+") {
			rest = rest[1:]
		}
		if exponent, exponentDigits = readDigits(0, rest); exponentDigits == 0 || exponentDigits > 3 {
			return 0, nil, false
		}
		rest = rest[exponentDigits:]
		if negative {
			exponent = -exponent
		}
	}

	var seconds float64
	if scale := decimals - exponent; whole+decimals <= exactDigits && 0 <= scale && scale <= exactDigits {
		// Both operands are exact, so the quotient is what ParseFloat would give.
		seconds = float64(mantissa) / powersOfTen[scale]
	} else {
		// Its only possible error comes with an infinity, which is refused below.
		seconds, _ = strconv.ParseFloat(string(b[:len(b)-len(rest)]), 64)
	}
	if seconds >= float64(math.MaxInt64/time.Second) { // The SDK overflows here.
		return 0, nil, false
	}
	return int64(seconds*1000) * int64(time.Millisecond), rest, true
}

// readDigits appends the leading digits of b to value, and counts them.
func readDigits(value int64, b []byte) (int64, int64) {
	n := 0
	for ; n < len(b) && b[n]-'0' <= 9; n++ {
		value = value*10 + int64(b[n]-'0')
	}
	return value, int64(n)
}
