// Package features holds only tests. They check, in virtual time and through the
// public API, what each option and method promises, alone and in combination.
package features
