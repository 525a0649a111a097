package fake_test

import (
	"bytes"
	"io"
	"strconv"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	engine "github.com/kinlease/kinlease/internal/fake/kinesis"
)

func after(sequence string) kinesis.GetShardIteratorInput {
	return kinesis.GetShardIteratorInput{ShardIteratorType: "AFTER_SEQUENCE_NUMBER", StartingSequenceNumber: &sequence}
}

func atTime(t time.Time) kinesis.GetShardIteratorInput {
	return kinesis.GetShardIteratorInput{ShardIteratorType: "AT_TIMESTAMP", Timestamp: &t}
}

func TestIteratorTypes(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		r.put("a")
		time.Sleep(time.Second)
		b, bTime := r.put("b"), time.Now()
		time.Sleep(time.Second)
		r.put("c")
		assert.Len(t, b, 56)
		for _, c := range []struct {
			from kinesis.GetShardIteratorInput
			want []string
		}{
			{kinesis.GetShardIteratorInput{ShardIteratorType: "TRIM_HORIZON"}, []string{"a", "b", "c"}},
			{kinesis.GetShardIteratorInput{ShardIteratorType: "LATEST"}, nil},
			{kinesis.GetShardIteratorInput{ShardIteratorType: "AT_SEQUENCE_NUMBER", StartingSequenceNumber: &b}, []string{"b", "c"}},
			{after(b), []string{"c"}},
			{atTime(bTime), []string{"b", "c"}},
			{atTime(bTime.Add(time.Millisecond)), []string{"c"}},
		} {
			iterator, err := r.seek(c.from)
			require.NoError(t, err)
			assert.Equal(t, c.want, payloads(r.read(iterator).Records), c.from.ShardIteratorType)
		}
		requireCode(t, invalid, errOf(r.seek(atTime(time.Now().Add(time.Millisecond)))))
		requireCode(t, invalid, errOf(r.seek(after("12"))))
		requireCode(t, invalid, errOf(r.tryRead(t.Context(), aws.String("nonsense"))))
	})
}

func TestOddRecordsArriveAsTheyAre(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		time.Sleep(1250 * time.Millisecond)
		for _, record := range []engine.Record{
			{Key: "empty"},
			{Data: []byte("no key")},
			{Key: "\"é\n\\", Data: []byte("undated"), Undated: true},
			{Key: "several pieces", Data: bytes.Repeat([]byte("1234567"), 10_000)},
		} {
			require.NoError(t, errOf(r.Kinesis.PutToShard(stream, firstShard, record)))
		}
		got := r.read(r.oldest()).Records
		require.Len(t, got, 4)
		for i, want := range r.held() {
			assert.Equal(t, string(want.Data), string(got[i].Data))
			assert.Equal(t, want.Key, aws.ToString(got[i].PartitionKey))
			assert.Equal(t, want.Sequence, *got[i].SequenceNumber)
		}
		assert.Nil(t, got[1].PartitionKey)
		assert.Nil(t, got[2].ApproximateArrivalTimestamp)
		assert.WithinDuration(t, time.Now(), *got[0].ApproximateArrivalTimestamp, 0)
	})
}

func TestRepliesHoldTenThousandRecordsAndReportLag(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		var want []string
		for i := range 10_002 {
			want = append(want, strconv.Itoa(i))
			r.put(want[i])
		}
		time.Sleep(3 * time.Second)
		first := r.read(r.oldest())
		assert.Equal(t, want[:10_000], payloads(first.Records))
		assert.EqualValues(t, 3000, *first.MillisBehindLatest)
		rest := r.read(first.NextShardIterator)
		assert.Equal(t, want[10_000:], payloads(rest.Records))
		assert.Zero(t, *rest.MillisBehindLatest)
	})
}

func TestCallQuotas(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		iterator := r.oldest()
		for _, c := range []struct {
			limit int
			code  string
			call  func() error
		}{
			{5, throttled, func() error { return errOf(r.tryRead(t.Context(), iterator)) }},
			{5, throttled, func() error { return errOf(r.seek(atTime(time.Now()))) }},
			{20, "LimitExceededException", func() error {
				return errOf(r.client.DescribeStreamSummary(t.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: aws.String(stream)}))
			}},
		} {
			require.NoError(t, c.call())
			time.Sleep(999 * time.Millisecond)
			for range c.limit - 1 {
				require.NoError(t, c.call())
			}
			requireCode(t, c.code, c.call())
			time.Sleep(time.Millisecond)
			require.NoError(t, c.call(), "the first call has left the window")
			requireCode(t, c.code, c.call())
		}
	})
}

func TestBytesAreADebt(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		r.put(string(make([]byte, 1<<20-len("key"))))
		next := r.read(r.oldest()).NextShardIterator
		time.Sleep(499 * time.Millisecond)
		requireCode(t, throttled, errOf(r.tryRead(t.Context(), next)))
		time.Sleep(time.Millisecond)
		r.read(next)
	})
}

func TestRepliesHoldTenMiBOrOneRecord(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		r.put(string(make([]byte, 10<<20-len("key"))))
		r.put("next")
		reply := r.Kinesis.Handle(engine.Parse("GetRecords", []byte(`{"ShardIterator":"`+*r.oldest()+`"}`)))
		assert.Equal(t, 1, reply.Records)
		length, err := io.Copy(io.Discard, reply.Body)
		require.NoError(t, err)
		assert.EqualValues(t, reply.Length, length)
		assert.Greater(t, reply.Length, 13<<20)
	})
}

func TestIteratorsExpire(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		old := r.oldest()
		time.Sleep(5 * time.Minute)
		renewed := r.read(old).NextShardIterator
		time.Sleep(time.Second)
		requireCode(t, "ExpiredIteratorException", errOf(r.tryRead(t.Context(), old)))
		r.read(renewed)
		r.Kinesis.SetIteratorLife(time.Millisecond)
		requireCode(t, "ExpiredIteratorException", errOf(r.tryRead(t.Context(), renewed)))
	})
}

func TestEmptyRepliesPrecedeRecords(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		r.put("a")
		r.split(firstShard)
		require.NoError(t, r.Kinesis.SetEmptyReplies(stream, firstShard, 3))
		iterator := r.oldest()
		for range 3 {
			out := r.read(iterator)
			assert.Empty(t, out.Records)
			assert.Positive(t, *out.MillisBehindLatest)
			iterator = out.NextShardIterator
		}
		assert.Equal(t, []string{"a"}, payloads(r.read(iterator).Records))
	})
}

func TestRetentionTrimsForGood(t *testing.T) {
	for _, refuse := range []bool{false, true} {
		inVirtualTime(t, fake.Options{Kinesis: engine.Options{NoQuotas: true, Answers: engine.Answers{RefuseTrimmed: refuse}}}, func(t *testing.T, r *rig) {
			first := r.put("old")
			for range 5000 {
				r.put("old")
			}
			time.Sleep(23 * time.Hour)
			r.put("new")
			time.Sleep(2 * time.Hour)
			require.NoError(t, errOf(r.client.IncreaseStreamRetentionPeriod(t.Context(),
				&kinesis.IncreaseStreamRetentionPeriodInput{StreamName: aws.String(stream), RetentionPeriodHours: aws.Int32(48)})))
			time.Sleep(24 * time.Hour)
			assert.Equal(t, []string{"new"}, payloads(r.read(r.oldest()).Records))
			iterator, err := r.seek(after(first))
			if refuse {
				requireCode(t, invalid, err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, []string{"new"}, payloads(r.read(iterator).Records))
		})
	}
}

func TestRecreatedStreamRefusesOldPositions(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		name := aws.String(stream)
		created := func() time.Time {
			out, err := r.client.DescribeStreamSummary(t.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: name})
			require.NoError(t, err)
			return *out.StreamDescriptionSummary.StreamCreationTimestamp
		}
		sequence, iterator, before := r.put("a"), r.oldest(), created()
		create := &kinesis.CreateStreamInput{StreamName: name, ShardCount: aws.Int32(1)}
		requireCode(t, inUse, errOf(r.client.CreateStream(t.Context(), create)))
		require.NoError(t, errOf(r.client.DeleteStream(t.Context(), &kinesis.DeleteStreamInput{StreamName: name})))
		requireCode(t, notFound, errOf(r.tryRead(t.Context(), iterator)))
		require.NoError(t, errOf(r.client.CreateStream(t.Context(), create)))
		r.put("b")
		assert.True(t, created().After(before))
		requireCode(t, notFound, errOf(r.tryRead(t.Context(), iterator)))
		require.ErrorContains(t, errOf(r.seek(after(sequence))), "did not come from this stream")
	})
}

func BenchmarkPut(b *testing.B) {
	r, data := newRig(b, unlimited), make([]byte, 100)
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := r.Kinesis.Put(stream, "key", data); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkGetRecords compares the fake's share of a call with the whole.
func BenchmarkGetRecords(b *testing.B) {
	r := newRig(b, unlimited)
	for range 10_000 {
		r.put(string(make([]byte, 100)))
	}
	iterator := r.oldest()
	b.Run("fake", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			reply := r.Kinesis.Handle(engine.Parse("GetRecords", []byte(`{"ShardIterator":"`+*iterator+`"}`)))
			require.NoError(b, errOf(io.Copy(io.Discard, reply.Body)))
		}
	})
	b.Run("fake and SDK", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			r.read(iterator)
		}
	})
}
