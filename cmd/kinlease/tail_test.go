package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/operate/screen"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func tailed(output string) (data []string) {
	for line := range strings.Lines(output) {
		data = append(data, strings.Fields(line)[3])
	}
	return data
}

func TestTailReadsFromAPosition(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.put(0, "a1", "a2+a3")
		w.put(1, "b1")
		w.split(0)
		w.put(2, "c1")
		require.NoError(t, w.Kinesis.SetEmptyReplies(rig.Stream, shard(0), 3)) // the parent is the slowest
		tables := w.Calls(func(r fake.Result) bool { return r.Service == fake.DynamoDB })

		assertDelivered(t, tailed(w.ok("tail", "--from", "oldest", "--no-follow")), "a1 a2 a3 c1", "b1")
		assertDelivered(t, tailed(w.ok("tail", "--from", "2000-01-01T00:00:01Z", "--no-follow", "--shard", "0,2")), "a2 a3 c1")
		assertDelivered(t, tailed(w.ok("tail", "--from", "oldest", "--shard", "0")), "a1 a2 a3")
		assertDelivered(t, tailed(w.ok("tail", "--from", "oldest", "--shard", "0", "-n", "2")), "a1 a2")
		assert.Empty(t, w.ok("tail", "--no-follow"))
		assert.Empty(t, tables())
	})
}

func TestTailFollowsReshardsUntilInterrupted(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "before")
		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, func() {
			defer interrupt()
			heal := w.Break(fake.Fault{Break: fake.Reset}, func(fake.Call) bool { return true })
			w.put(0, "a1")
			heal()
			w.split(0)
			w.put(1, "b1")
			w.put(2, "c1")
			_, err := w.Kinesis.Merge(rig.Stream, shard(1), shard(2))
			assert.NoError(t, err)
			w.put(3, "d1")
			time.Sleep(5 * time.Second)
		})
		res := w.runUntil(ctx, "tail")
		assert.Zero(t, res.code, res.stderr)
		assertDelivered(t, tailed(res.stdout), "a1 b1 d1", "a1 c1 d1")
	})
}

func TestTailEscapesControlCharacters(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		const text = "é\x1b[2J\r\n\x7f\u009b\u202e\U000e0001<"
		for _, data := range []string{text, "\xff\x00", ""} {
			_, err := w.Kinesis.PutToShard(rig.Stream, shard(0), kinesis.Record{Key: "k\a", Data: []byte(data)})
			require.NoError(t, err)
		}
		const prefix = `2000-01-01T00:00:00.000Z shardId-000000000000 k\a `
		assert.Equal(t, prefix+`é\x1b[2J\r\n\x7f\u009b\u202e\U000e0001<`+"\n"+prefix+`\xff\x00`+"\n"+prefix+"\n",
			w.ok("tail", "--from", "oldest", "-n", "3"))

		lines := strings.Split(w.ok("tail", "--from", "oldest", "-n", "3", "--json"), "\n")
		assert.Equal(t, screen.Printable(lines[0]), lines[0])
		assert.Equal(t, text, decode[row](t, lines[0])["data"])
		assert.Equal(t, "/wA=", decode[row](t, lines[1])["data_base64"])
		assert.Contains(t, lines[2], `"data":""`)
	})
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestOutputThatFailsEndsTheCommand(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1")
		w.consume()
		before := w.DB.Dump()
		for _, args := range [][]string{{"tail", "--from", "oldest"}, {"status", "--watch"}, {"reset", "--to", "oldest", "--yes"}} {
			var stderr strings.Builder
			c := &cli{stdout: fullDisk{}, stderr: &stderr}
			c.loadConfig = func(context.Context, ...func(*config.LoadOptions) error) (aws.Config, error) {
				return w.Config(operator), nil
			}
			assert.Equal(t, exitFailure, c.run(t.Context(), append(args, "--app", rig.App, "--stream", rig.Stream)))
			assert.Contains(t, stderr.String(), "no space left")
		}
		assert.Equal(t, before, w.DB.Dump())
	})
}

func TestTailReadsFromARecord(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		at := w.put(0, "a1", "a2+a3+a4", "a5")
		for from, want := range map[string]string{
			"at:" + at["a1"]: "a1 a2 a3 a4 a5", "after:" + at["a1"]: "a2 a3 a4 a5", "after:" + at["a5"]: "",
			"at:" + at["a2+a3+a4"] + "/1": "a3 a4 a5", "after:" + at["a2+a3+a4"]: "a3 a4 a5", " AFTER: " + at["a2+a3+a4"] + "/2": "a5",
		} {
			assert.Equal(t, want, strings.Join(tailed(w.ok("tail", "--shard", " ShardId-0 ", "--from", from, "--no-follow")), " "), from)
		}
		w.refused("is not in "+shard(1), "tail", "--shard", "1", "--from", "at:"+at["a1"])
		w.refused("is not in "+shard(0), "tail", "--shard", "0", "--from", "after:"+w.put(1, "b1")["b1"])
		w.refused("the last index in that Kinesis record is 2", "tail", "--shard", "0", "--from", "at:"+at["a2+a3+a4"]+"/3")
	})
}

func TestTailDecompresses(t *testing.T) {
	compress := func(data []byte) []byte {
		var packed bytes.Buffer
		gz, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
		_, err := gz.Write(data)
		require.NoError(t, errors.Join(err, gz.Close()))
		return packed.Bytes()
	}
	logs, huge := compress([]byte("{\"logEvents\":\"\x1b\"}")), compress(make([]byte, maxUnpacked+1))
	inWorld(t, 1, func(t *testing.T, w *world) {
		for _, data := range [][]byte{logs, logs[:len(logs)-3], huge, []byte("plain")} {
			_, _, err := w.Kinesis.Put(rig.Stream, "key", data)
			require.NoError(t, err)
		}
		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{`{"logEvents":"\x1b"}`}, tailed(w.ok("tail", "--from", "oldest", "-n", "1", "--decompress")))
		assert.Contains(t, w.ok("tail", "--from", "oldest", "-n", "1", "--json"), "data_base64")

		res := w.run("tail", "--from", "oldest", "--no-follow", "--decompress", "--json")
		assert.Zero(t, res.code)
		var printed [][]byte
		for line := range strings.Lines(res.stdout) {
			record := decode[struct {
				Data   string
				Binary []byte `json:"data_base64"`
			}](t, line)
			printed = append(printed, append(record.Binary, record.Data...))
		}
		assert.Equal(t, [][]byte{[]byte("{\"logEvents\":\"\x1b\"}"), logs[:len(logs)-3], huge, []byte("plain")}, printed)
		assert.Contains(t, res.stderr, "is damaged")
		assert.Contains(t, res.stderr, "over 32 MiB")
	})
}
