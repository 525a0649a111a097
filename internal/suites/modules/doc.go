// Package modules checks what the root go.mod asks of a program that uses the library.
package modules
