// Package policy says what a sandbox may reach.
//
// A [Spec] is one layer of rules as written. [Compile] unites the layers into an immutable [Policy],
// which decides connections, DNS names and HTTP requests. Every entry to Postern asks the same Policy.
//
// The package does no I/O, so it also builds for WebAssembly.
package policy
