// Package lambda checks that aws-lambda-go decodes the Data of a table's records.
// It is a module of its own, so that the library does not require aws-lambda-go.
package lambda
