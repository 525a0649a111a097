package dynamo

import (
	"cmp"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Numbers are kept as canonical decimal text: no exponent, no plus sign and no needless zeros.
// Equal numbers thus have equal text.

const (
	maxDigits   = 38
	maxExponent = 125
	minExponent = -130
)

var numberSyntax = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$`)

func canonicalNumber(text string) (string, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return strconv.FormatInt(n, 10), nil
	}
	if !numberSyntax.MatchString(text) {
		return "", invalid("The parameter cannot be converted to a numeric value: %s", text)
	}
	return formatNumber(rational(text))
}

func rational(text string) *big.Rat {
	r, _ := new(big.Rat).SetString(text) // Callers have checked the syntax.
	return r
}

func formatNumber(r *big.Rat) (string, error) {
	decimals, _ := r.FloatPrec()
	text := r.FloatString(decimals)
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	leadingZeros := len(fraction) - len(strings.TrimLeft(fraction, "0"))
	switch {
	case significantDigits(text) > maxDigits:
		return "", invalid("Attempting to store more than %d significant digits in a Number", maxDigits)
	case len(whole)-1 > maxExponent, whole == "0" && -leadingZeros-1 < minExponent:
		return "", invalid("Number magnitude is outside the supported range, 1E%d to 9.9E+%d", minExponent, maxExponent)
	}
	return text, nil
}

func significantDigits(number string) int {
	digits := strings.Trim(number, "-0.")
	return len(digits) - strings.Count(digits, ".")
}

func compareNumbers(a, b string) int {
	x, errX := strconv.ParseInt(a, 10, 64)
	y, errY := strconv.ParseInt(b, 10, 64)
	if errX == nil && errY == nil {
		return cmp.Compare(x, y)
	}
	return rational(a).Cmp(rational(b))
}

// addNumbers returns a + sign*b.
func addNumbers(a, b string, sign int64) (value, error) {
	// At 62 bits each, the sum cannot overflow.
	x, errX := strconv.ParseInt(a, 10, 62)
	y, errY := strconv.ParseInt(b, 10, 62)
	if errX == nil && errY == nil {
		return number(x + sign*y), nil
	}
	sum := rational(b)
	text, err := formatNumber(sum.Add(rational(a), sum.Mul(sum, big.NewRat(sign, 1))))
	return value{kind: kindNumber, text: text}, err
}

func number(n int64) value {
	return value{kind: kindNumber, text: strconv.FormatInt(n, 10)}
}
