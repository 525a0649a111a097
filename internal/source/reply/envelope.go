package reply

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-faster/jx"
)

// decodeEnvelope reads a body whose records have been taken out. It declines all
// but the reply of a shard that goes on, which has no child shards.
func decodeEnvelope(body []byte) (r Reply, ok bool) {
	d, lists := jx.DecodeBytes(body), 0
	err := d.ObjBytes(func(d *jx.Decoder, name []byte) error {
		value, err := d.Raw()
		if value = skipSpace(value); err != nil {
			return errDeclined
		}
		switch string(name) {
		case "Records":
			lists++
		case "NextShardIterator":
			if r.NextIterator, err = jx.DecodeBytes(value).Str(); strings.ContainsRune(r.NextIterator, utf8.RuneError) {
				return errDeclined
			}
		case "MillisBehindLatest":
			r.MillisBehind, err = strconv.ParseInt(string(value), 10, 64)
			r.HasLag = true
		case "ChildShards":
			if string(value) != "null" && string(value) != "[]" {
				return errDeclined
			}
		}
		return err //nolint:wrapcheck // It only means "declined".
	})
	object, _ := firstValue(body)
	return r, err == nil && lists == 1 && len(skipSpace(body[len(object):])) == 0
}
