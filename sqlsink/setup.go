package sqlsink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// startLimit is how long Run waits for the database before it joins its fleet all the same.
const startLimit = 5 * time.Second

// ensure creates the table if it is missing. It looks first, so that a user who may create no table can use one.
func (t *table) ensure(ctx context.Context) error {
	probe := "SELECT " + rowColumns + ", app, first_start, " + t.dialect.hallmark() +
		" FROM kinlease_positions WHERE 1 = 0"
	err := t.exec(ctx, probe)
	if err == nil {
		return nil
	}
	createErr := t.exec(ctx, t.dialect.createTable())
	err = t.exec(ctx, probe) // of two clients that create the table together, one may fail
	if err == nil {
		return nil
	}
	return errors.Join(createErr, err)
}

// checkAtStart returns an error only for what the caller must correct. An outage is reported by the claims that follow.
func (t *table) checkAtStart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	var err error
	for range 2 { // the database may have come back between the first failure and the test of the connection
		err = t.ensure(ctx)
		if err == nil || mentions(err, "database is locked", "table is locked", "Lock wait timeout", "lock timeout") {
			return nil
		}
		unreachable := t.exec(ctx, "SELECT 1")
		if isRefusal(unreachable) {
			return fmt.Errorf("the database cannot be used; check what was given to sql.Open: %w", unreachable)
		}
		if unreachable != nil {
			return nil
		}
	}
	return fmt.Errorf("the table kinlease_positions cannot be used: %w\n"+
		"Check that the database is %s, and that its user may read and write a table made by:\n%s",
		err, t.dialect.name(), t.dialect.createTable())
}

// isRefusal reports whether a failure to connect will not pass by itself. It goes by
// the text, since the errors' types are the drivers'. One that is not known here is waited out.
func isRefusal(err error) bool {
	return err != nil && mentions(err,
		"sql: database is closed",
		"password authentication failed", // PostgreSQL
		"Error 1045",                     // MySQL's for a wrong user or password
		"unable to open database file",   // SQLite
		"file is not a database",
	)
}

func mentions(err error, phrases ...string) bool {
	text := err.Error()
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}
