package bridge

// Position returns the catalog.Position inside a kinlease.Position, for package admin. Package
// kinlease sets it once, as it is initialised.
var Position func(position any) any
