// Package iterator holds the code that a table's settings select by class name:
// iterators, which filter and transform what scans and compactions read, and
// constraints, which judge mutations. A [Registry] finds them and builds stacks.
//
// Invariants:
//   - The first failure in a stack is final, whatever the layers above do with
//     it. A compaction can therefore never take a cut-off input for a whole one.
//   - A failure of a layer is an [*Error] that names it. A failure of the bottom
//     source is passed on as it is, and so is its panic.
//   - A compaction never runs in another context than the one configured (M5).
//   - The error text of a built-in class holds no key and no value.
//   - A class in a WebAssembly module never sees or makes a delete marker, and its
//     output is checked before any of it is passed on.
//
// The registry's locks are never nested, nor held while an iterator, factory or
// constraint runs.
package iterator
