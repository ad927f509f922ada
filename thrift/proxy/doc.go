// Package proxy is the AccumuloProxy service, generated from proxy.thrift by
// scripts/generate.sh. It holds no locks.
//
// Absent values differ from empty ones:
//   - A nil argument or optional field is absent, sent or received. An empty
//     one that is not nil is present.
//   - A handler sees an absent enum argument as -1, except createTable's time
//     type, which is MILLIS.
//   - A handler's nil list, set or map is an empty result. A nil binary result
//     is a missing one, as getMaxRow needs.
//   - [NewKey] gives a key the timestamp that sorts first; a literal has 0.
//
// Sets are slices, and are not checked for duplicates. A handler raises a
// declared exception by returning it unwrapped.
package proxy
