package positions

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const sample = `{
  "kinlease_positions": 1,
  "app": "zürich",
  "streams": [{
    "name": "orders",
    "arn": "arn:aws:kinesis:us-east-1:111122223333:stream/orders",
    "created": "2026-03-01T00:00:00.250Z",
    "start": "2026-03-02T00:00:00.000Z",
    "began": "2026-03-03T00:00:00.000Z",
    "shards": [
      {"id": "shardId-000000000000", "epoch": 2, "sequence_number": "41", "finished": true, "last": "45/3"},
      {"id": "shardId-000000000001", "epoch": 3, "start": "oldest", "read_until": "2026-03-04T00:00:00.000Z"},
      {"id": "shardId-000000000002", "epoch": 4, "sequence_number": "49", "sub_sequence_number": 2, "inside_aggregate": true,
        "arrival": "2026-03-05T00:00:00.001Z"}
    ]
  }]
}
`

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"as written": sample,
		"BOM":        "\ufeff" + sample,
		"UTF-16":     utf16,
		"CRLF":       strings.ReplaceAll(sample, "\n", "\r\n"),
		"retyped": strings.NewReplacer(`"2026-03-02T00:00:00.000Z"`, `"2026-03-02 01:00 +0100"`, `"oldest"`, `" Oldest"`,
			`"49"`, `" 49 "`, "shardId-000000000001", "1").Replace(sample),
	} {
		file, err := Read(strings.NewReader(text))
		require.NoError(t, err, name)
		written, err := json.Marshal(file.Document())
		require.NoError(t, err)
		assert.JSONEq(t, sample, string(written), name)
	}
}

func TestReadSaysWhatIsWrong(t *testing.T) {
	for message, edit := range map[string][2]string{
		"it is empty":                 {sample, " \r\n"},
		"line 1 is not JSON":          {sample, "Application app: 0 clients"},
		"line 18 is not JSON":         {sample, sample + sample},
		"unexpected end":              {"  }]\n}\n", ""},
		"upgrade kinlease":            {`positions": 1`, `positions": 2`},
		"was not written by":          {"kinlease_positions", "format"},
		`unknown field "sequence"`:    {`"sequence_number": "41"`, `"sequence": "41"`},
		"line 11 has a JSON number":   {`"41"`, "4.1e55"},
		"some program has rounded":    {`"41"`, `"4.1E+55"`},
		"no time zone":                {"03-02T00:00:00.000Z", "03-02T00:00:00"},
		"in the file twice":           {"000000000001", "000000000000"},
		`has no "sequence_number"`:    {`"sequence_number": "49", `, ""},
		"has an index":                {`"49"`, `"49/1"`},
		"out of range":                {`"epoch": 2`, `"epoch": 9223372036854775807`},
		"not those of one stream":     {"stream/orders", "stream/refunds"},
		`needs "created", "start" an`: {`"start": "2026-03-02T00:00:00.000Z",`, ""},
	} {
		_, err := Read(strings.NewReader(strings.Replace(sample, edit[0], edit[1], 1)))
		assert.ErrorContains(t, err, message)
	}
}

func TestReadStopsAtItsLimit(t *testing.T) {
	var endless io.Reader = rand.NewChaCha8([32]byte{})
	_, err := Read(endless)
	assert.ErrorContains(t, err, "larger than 64 MiB")
}
