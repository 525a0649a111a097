// Package sqlsink tests the package of that name on real databases. It is a module, so that users inherit no driver.
//
// SQLite always runs. PostgreSQL and MariaDB run under .ci/with-postgres and .ci/with-mariadb.
// Most tests are in virtual time, which stands still while a database works.
package sqlsink
