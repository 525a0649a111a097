package reply

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// lendingServer answers every request with one body, and notes how that is read.
type lendingServer struct {
	body       []byte
	lends      bool
	lent       int64
	widestRead int

	unread io.Reader
}

func (s *lendingServer) Do(*http.Request) (*http.Response, error) {
	s.unread = bytes.NewReader(s.body)
	r := response(http.StatusOK, s)
	r.ContentLength = int64(len(s.body))
	return r, nil
}

func (s *lendingServer) Read(p []byte) (int, error) {
	s.widestRead = max(s.widestRead, len(p))
	return s.unread.Read(p)
}

func (s *lendingServer) Lend(bytes int64) bool {
	if s.lends {
		s.lent += bytes
	}
	return s.lends
}

func TestOnlyALongReplyOfSmallRecordsBorrowsAWideWindow(t *testing.T) {
	long := envelope(usualRecords(slices.Repeat([]int{1000}, 1000)...))
	for name, test := range map[string]struct {
		server  lendingServer
		records int
		wide    bool
	}{
		"long":            {lendingServer{body: long, lends: true}, 1000, true},
		"short":           {lendingServer{body: envelope(usualRecords(1000)), lends: true}, 1, false},
		"nothing to lend": {lendingServer{body: long}, 1000, false},
	} {
		server := &test.server
		got, err := Get(t.Context(), newClient(server), server, input, test.records)
		require.NoError(t, err, name)
		assert.Equal(t, mustGet(t, server.body), got, name)
		if test.wide {
			assert.Equal(t, wideWindowSize, server.widestRead, name)
			assert.EqualValues(t, wideWindowSize, server.lent, name)
		} else {
			assert.Equal(t, windowSize, server.widestRead, name)
			assert.Zero(t, server.lent, name)
		}
	}
}

func TestALongReplyOfLargeRecordsBorrowsNothing(t *testing.T) {
	const records = 20
	server := &lendingServer{body: envelope(usualRecords(slices.Repeat([]int{50_000}, records)...)), lends: true}
	got, err := Get(t.Context(), newClient(server), server, input, records)
	require.NoError(t, err)
	assert.Equal(t, mustGet(t, server.body), got)
	assert.Less(t, server.widestRead, wideWindowSize)
	assert.Zero(t, server.lent)
}

func TestARecycledListKeepsNoRecordAlive(t *testing.T) {
	records := mustGet(t, envelope(usualRecords(10, 10))).Records
	Recycle(records)
	assert.Equal(t, make([]Record, 2), records)
}

func TestNumbersAreJudgedAsTheSDKJudgesThem(t *testing.T) {
	numbers := []string{"1", "1.5", "1E9", "1.5E9", "1e9", "1E+9", "0.5", "01", "1.", "1.E9", "1E", "1.5.5", "1 "}
	for _, number := range numbers {
		requireSameAsSDK(t, envelope(`{"ApproximateArrivalTimestamp":`+number+`,"SequenceNumber":"1"}`))
		requireSameAsSDK(t, envelope(`{"SequenceNumber":"1","Other":`+number+`}`))
	}
}
