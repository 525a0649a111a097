//go:build unix

package sqlsink

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/sqlsink"
)

// workerVariable makes the test binary a worker. It has the dialect's number, the driver and the DSN.
const workerVariable = "SQLSINK_WORKER"

func TestMain(m *testing.M) {
	setting := os.Getenv(workerVariable)
	if setting == "" {
		m.Run()
		return
	}
	err := work(setting)
	if err != nil {
		log.Fatal(err)
	}
}

// work runs until SIGTERM. After SIGUSR1 its next transaction prints a line, and waits for SIGCONT with its locks.
func work(setting string) error {
	var dialect sqlsink.Dialect
	var driver, dsn string
	_, err := fmt.Sscan(setting, &dialect, &driver, &dsn)
	if err != nil {
		return err
	}
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)
	// The max age is long enough that a busy machine does not look like a crash.
	sink, err := sqlsink.New(db, dialect, rig.App, rig.Stream, kinlease.WithImmediateRescan(),
		kinlease.WithClientRecordMaxAge(4*time.Second), kinlease.WithShardCheckFrequency(250*time.Millisecond))
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		log.Fatal("the test has ended")
	}()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	hold := make(chan os.Signal, 1)
	resume := make(chan os.Signal, 1)
	signal.Notify(hold, syscall.SIGUSR1)
	signal.Notify(resume, syscall.SIGCONT)
	fmt.Println("started")
	return sink.Run(ctx, func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
		err := addUp(ctx, tx, records)
		select {
		case <-hold:
			fmt.Println("holding")
			<-resume
		default:
		}
		return err
	})
}

// addUp adds each record's number to its key's row of sums. It counts a
// number that is not above the key's last, which is a repeat or out of order.
func addUp(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
	byKey := map[int][]int{}
	for _, r := range records {
		id := rig.ID(r)
		byKey[id%soakKeys] = append(byKey[id%soakKeys], id)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		ids := byKey[key]
		total := 0
		for _, id := range ids {
			total += id
		}
		_, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE sums SET n = n + %d, total = total + %d, "+
			"disorder = disorder + CASE WHEN last_id >= %d THEN 1 ELSE 0 END, last_id = %d WHERE id = %d",
			len(ids), total, ids[0], ids[len(ids)-1], key))
		if err != nil {
			return err
		}
	}
	return nil
}

func createSums(db *database) {
	var rows []string
	for key := range soakKeys {
		rows = append(rows, "("+strconv.Itoa(key)+", 0, 0, 0, -1)")
	}
	db.exec("CREATE TABLE sums (id BIGINT PRIMARY KEY, n BIGINT, total BIGINT, disorder BIGINT, last_id BIGINT)",
		"INSERT INTO sums VALUES "+strings.Join(rows, ","))
}
