// Package cli is what tabletd's commands and its shell share: how arguments are
// read, how data and errors are printed, and the exit codes.
//
// Text from a server or a user is printed only through cell.Escape or Printable.
package cli
