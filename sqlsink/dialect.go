package sqlsink

import (
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"
)

// Dialect is the kind of database.
type Dialect int

// The dialects. MySQL is for MariaDB too.
const (
	PostgreSQL Dialect = iota + 1
	MySQL
	SQLite
)

func (d Dialect) name() string {
	return [...]string{PostgreSQL: "PostgreSQL", MySQL: "MySQL", SQLite: "SQLite"}[d]
}

const standardTable = `CREATE TABLE IF NOT EXISTS kinlease_positions (
  app                TEXT NOT NULL,
  stream_id          TEXT NOT NULL,
  shard_id           TEXT NOT NULL,
  checkpoint         TEXT NOT NULL DEFAULT '',
  claim              BIGINT NOT NULL DEFAULT 0,
  parent_id          TEXT NOT NULL DEFAULT '',
  adjacent_parent_id TEXT NOT NULL DEFAULT '',
  first_start        TEXT NOT NULL DEFAULT '',
  first_arrival_ms   BIGINT NOT NULL DEFAULT 0,
  PRIMARY KEY (app, stream_id, shard_id)
)`

// mysqlTable has binary columns, since MySQL's text ignores case or trailing spaces.
const mysqlTable = `CREATE TABLE IF NOT EXISTS kinlease_positions (
  app                VARBINARY(255) NOT NULL,
  stream_id          VARBINARY(512) NOT NULL,
  shard_id           VARBINARY(128) NOT NULL,
  checkpoint         VARBINARY(256) NOT NULL DEFAULT '',
  claim              BIGINT NOT NULL DEFAULT 0,
  parent_id          VARBINARY(128) NOT NULL DEFAULT '',
  adjacent_parent_id VARBINARY(128) NOT NULL DEFAULT '',
  first_start        VARBINARY(64) NOT NULL DEFAULT '',
  first_arrival_ms   BIGINT NOT NULL DEFAULT 0,
  PRIMARY KEY (app, stream_id, shard_id)
) ENGINE = InnoDB`

func (d Dialect) createTable() string {
	if d == MySQL {
		return mysqlTable
	}
	return standardTable
}

// hallmark returns an expression that only this kind of database accepts.
func (d Dialect) hallmark() string {
	return [...]string{PostgreSQL: "pg_backend_pid()", MySQL: "connection_id()", SQLite: "sqlite_version()"}[d]
}

// orUpdate joins an INSERT to the assignments for a row that exists.
func (d Dialect) orUpdate() string {
	if d == MySQL {
		return " ON DUPLICATE KEY UPDATE "
	}
	return " ON CONFLICT (app, stream_id, shard_id) DO UPDATE SET "
}

// number gives the parameters of one of this package's statements the dialect's form.
func (d Dialect) number(statement string) string {
	if d != PostgreSQL {
		return statement
	}
	var numbered strings.Builder
	for i, part := range strings.Split(statement, "?") {
		if i > 0 {
			numbered.WriteString("$" + strconv.Itoa(i))
		}
		numbered.WriteString(part)
	}
	return numbered.String()
}

var plainText = regexp.MustCompile(`^[a-zA-Z0-9 _.:/@-]*$`)

// literal is for SQL that an operator will paste. Any but plain text is written in hexadecimal, which
// means the same under every setting of the server, and has nothing that a terminal would act on.
func (d Dialect) literal(text string) string {
	digits := hex.EncodeToString([]byte(text))
	switch {
	case plainText.MatchString(text):
		return "'" + text + "'"
	case d == PostgreSQL:
		return "convert_from(decode('" + digits + "', 'hex'), 'UTF8')"
	case d == MySQL:
		return "X'" + digits + "'"
	}
	return "CAST(X'" + digits + "' AS TEXT)"
}
