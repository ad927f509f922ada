// Package status puts what the TabletAdmin service reports in words, so that the
// status page and the commands say the same.
//
// Invariants:
//   - Every string that it returns is printable: other bytes are shown as \xNN.
//   - Every command that it suggests is safe to paste into a shell.
//
// It does no I/O of its own and holds no locks.
package status
