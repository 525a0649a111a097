package main

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/screen"
	"github.com/kinlease/kinlease/internal/source"
)

var errLimit = errors.New("enough records were printed")

func (c *cli) tail() *cobra.Command {
	var (
		tail               operate.Tail
		asJSON, decompress bool
		limit              uint
	)
	cmd := &cobra.Command{
		Use:   "tail --stream NAME",
		Short: "Print a stream's records",
		Long: `Print a stream's records, a line each: arrival time, shard, partition key and
data. KPL aggregates are unpacked. A parent's records precede its children's.
Control characters are escaped; --json has the exact bytes.

It uses no tables. It shares each shard's read quota with your applications: one
call a second at the tip, and up to all of it while it catches up.

A table's stream never says that a shard has no more. So there --no-follow
leaves an open shard after 12 empty replies in a row, and may miss later
records.

--decompress unpacks records that are gzip, as those of CloudWatch Logs are.
One that is damaged or holds over 32 MiB is printed as it is, with a warning.

` + whenHelp + "\n" + recordHelp,
		Example: `  kinlease tail --stream orders
  kinlease tail --stream orders --from "10m ago" --no-follow --json
  kinlease tail --stream orders --shard 3 --from at:$SEQUENCE -n 1 --decompress`,
	}
	_ = tail.From.Set("latest")
	flags := cmd.Flags()
	flags.Var(&tail.From, "from", "where to begin")
	flags.StringSliceVar(&tail.Shards, "shard", nil, "only these shards, by `ID` or number")
	flags.BoolVar(&tail.NoFollow, "no-follow", false, "stop at the present instead of waiting for more")
	flags.UintVarP(&limit, "limit", "n", 0, "stop after `N` records")
	flags.BoolVar(&asJSON, "json", false, "print JSON lines")
	flags.BoolVar(&decompress, "decompress", false, "unpack gzip, up to 32 MiB a record")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if tail.Shards, err = chooseShards(tail.Shards, &tail.From); err != nil {
			return err
		}
		ctx := cmd.Context()
		stream, err := c.openStream(ctx)
		if err != nil {
			return err
		}
		write, out, printed := writeRecordText, bufio.NewWriter(c.stdout), uint(0)
		if asJSON {
			write = writeRecordJSON
		}
		tail.Visit = func(shardID string, page *source.Page) (err error) {
			for item := range page.Records {
				shown := *item
				if decompress {
					if shown.Data, err = gunzip(item.Data); err != nil {
						c.tell(fmt.Sprintf("kinlease: record %s of %s is printed as it is: %v", item.Checkpoint, shardID, err))
					}
				}
				err = write(out, shardID, &shown)
				if printed++; printed == limit {
					err = cmp.Or(err, errLimit)
				}
				if err != nil {
					break
				}
			}
			return cmp.Or(out.Flush(), err)
		}
		if err := stream.Tail(ctx, tail); !errors.Is(err, errLimit) {
			return untilInterrupted(ctx, err)
		}
		return nil
	}
	return cmd
}

// maxUnpacked bounds what one record can make the command hold.
const maxUnpacked = 32 << 20

// gunzip returns data itself if that is not gzip, and with every error.
func gunzip(data []byte) ([]byte, error) {
	if !bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		return data, nil
	}
	var unpacked []byte
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		unpacked, err = io.ReadAll(io.LimitReader(r, maxUnpacked+1))
	}
	switch {
	case err != nil:
		return data, fmt.Errorf("it begins as gzip does, but is damaged (%w)", err)
	case len(unpacked) > maxUnpacked:
		return data, fmt.Errorf("it holds over %d MiB; to unpack it yourself, take data_base64 from --json", maxUnpacked>>20)
	}
	return unpacked, nil
}

func writeRecordText(w io.Writer, shardID string, item *source.Record) error {
	arrival := "-"
	if !item.Arrival.IsZero() {
		arrival = item.Arrival.UTC().Format("2006-01-02T15:04:05.000Z")
	}
	key := screen.Printable(cmp.Or(item.Key, "-"))
	_, err := fmt.Fprintln(w, arrival, screen.Printable(shardID), key, screen.Printable(string(item.Data)))
	return err
}

func writeRecordJSON(w io.Writer, shardID string, item *source.Record) error {
	record := struct {
		Shard    string    `json:"shard"`
		Sequence string    `json:"sequence_number"`
		Sub      int       `json:"sub_sequence_number"`
		Arrival  time.Time `json:"arrival,omitzero"`
		Key      string    `json:"partition_key"`
		Text     *string   `json:"data,omitempty"`
		Binary   []byte    `json:"data_base64,omitempty"`
	}{Shard: shardID, Sequence: item.Sequence, Sub: item.Sub, Arrival: item.Arrival.UTC(), Key: item.Key}
	if utf8.Valid(item.Data) {
		record.Text = new(string(item.Data))
	} else {
		record.Binary = item.Data
	}
	return writeJSON(w, record, "")
}
