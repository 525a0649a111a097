package tablestream

import (
	"cmp"
	"math/big"
	"strings"
	"sync/atomic"
)

// leastDigits is the shortest sequence number that the service takes.
const leastDigits = 21

// padding converts between the service's sequence numbers, which may begin with zeros, and the
// library's, which compare by their length. It is safe for concurrent use.
type padding struct {
	width atomic.Int64 // of the last number that was seen to be padded
}

func (p *padding) strip(sequence string) string {
	if !strings.HasPrefix(sequence, "0") {
		return sequence
	}
	p.width.Store(int64(len(sequence)))
	return cmp.Or(strings.TrimLeft(sequence, "0"), "0")
}

func (p *padding) restore(sequence string) string {
	width := cmp.Or(int(p.width.Load()), leastDigits)
	return strings.Repeat("0", max(0, width-len(sequence))) + sequence
}

func isDecimal(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// preceding returns the number before a sequence number. It is empty if there is none.
func preceding(sequence string) string {
	n, valid := new(big.Int).SetString(sequence, 10)
	if !valid || n.Sign() <= 0 {
		return ""
	}
	return n.Sub(n, big.NewInt(1)).String()
}
