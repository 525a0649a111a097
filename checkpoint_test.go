package kinlease

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	_ sql.Scanner   = &Checkpoint{}
	_ driver.Valuer = Checkpoint{}
	_               = map[Event]Shard{} // both stay comparable
)

func mustParse(t *testing.T, text string) Checkpoint {
	t.Helper()
	c, err := ParseCheckpoint(text)
	require.NoError(t, err)
	return c
}

func TestCheckpointsAreOrderedAsNumbers(t *testing.T) {
	ordered := []string{"", "0", "9", "9/2", "9/10", "10", "49590338271490256608559692538361571095921575989136588898"}
	for i, a := range ordered {
		assert.Equal(t, a, mustParse(t, a).String())
		assert.Equal(t, i == 0, mustParse(t, a).IsZero())
		for j, b := range ordered {
			assert.Equal(t, max(-1, min(1, i-j)), mustParse(t, a).Compare(mustParse(t, b)), "%q and %q", a, b)
		}
	}
}

func TestOnePlaceIsOneCheckpoint(t *testing.T) {
	for _, text := range []string{"49/0", " 49\r\n", "0049", "49/000"} {
		assert.Equal(t, mustParse(t, "49"), mustParse(t, text), text)
	}
	assert.Equal(t, mustParse(t, "49/3"), (&Record{SequenceNumber: "049", SubSequenceNumber: 3}).Checkpoint())
	assert.Zero(t, (&Record{SubSequenceNumber: 3}).Checkpoint())
}

func TestABadCheckpointIsRefusedWithWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		"4.9e+55": "decimal digits", "-1": "decimal digits", "49/": "SEQUENCE/INDEX", "/2": "SEQUENCE/INDEX", "49/1/2": "SEQUENCE/INDEX",
		"49/-1": "decimal digits", "LATEST": `"LATEST"`, "\x1b[2J": `\x1b`, "49/99999999999": "index",
		strings.Repeat("1", 130): "129 digits", strings.Repeat("1", 1<<20): "limit is 256",
	} {
		c := mustParse(t, "7")
		err := c.Scan(text)
		require.ErrorContains(t, err, want)
		assert.Less(t, len(err.Error()), 300)
		assert.Equal(t, "7", c.String())
	}
	for _, number := range []any{4.9e55, int64(49)} {
		assert.ErrorContains(t, new(Checkpoint).Scan(number), "text column")
	}
}

func TestACheckpointSurvivesStorage(t *testing.T) {
	for text, stored := range map[string]driver.Value{"": nil, "49": "49", "49/3": "49/3"} {
		want, got := mustParse(t, text), mustParse(t, "7")
		value, err := want.Value()
		require.NoError(t, err)
		assert.Equal(t, stored, value)
		require.NoError(t, got.Scan(value))
		assert.Equal(t, want, got)

		encoded, err := json.Marshal(Event{Checkpoint: want})
		require.NoError(t, err)
		var event Event
		require.NoError(t, json.Unmarshal(encoded, &event))
		assert.Equal(t, want, event.Checkpoint)
	}
}

func FuzzParseCheckpoint(f *testing.F) {
	for _, pair := range [][2]string{{"", "0"}, {"49/0", "049"}, {"49/7", " 5 "}, {"1/2/3", "\xff"}} {
		f.Add(pair[0], pair[1])
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		a, errA := ParseCheckpoint(first)
		b, errB := ParseCheckpoint(second)
		require.True(t, errA == nil || a.IsZero())
		require.True(t, errB == nil || b.IsZero())
		require.Equal(t, a, mustParse(t, a.String()))
		require.Equal(t, a == b, a.Compare(b) == 0)
		require.Equal(t, a.Compare(b), -b.Compare(a))
	})
}

func FuzzScan(f *testing.F) {
	for _, seed := range []string{"", "49/3", "49\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, column []byte) {
		want, wantErr := ParseCheckpoint(string(column))
		var got Checkpoint
		buffer := slices.Clone(column)
		require.Equal(t, wantErr, got.Scan(buffer))
		clear(buffer) // a driver reuses it
		require.Equal(t, want, got)
	})
}

func TestAHashKeyRangeContainsItsBounds(t *testing.T) {
	const ofA = "16955237001963240173058271559858726497" // the MD5 of "a"
	assert.True(t, HashKeyRange{ofA, ofA}.Contains("a"))
	assert.False(t, HashKeyRange{"0", "16955237001963240173058271559858726496"}.Contains("a"))
	assert.False(t, HashKeyRange{"16955237001963240173058271559858726498", "9" + ofA}.Contains("a"))
	assert.False(t, HashKeyRange{}.Contains("a"))
}
