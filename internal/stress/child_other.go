//go:build !linux

package stress

import "syscall"

// childAttributes leaves a child in this process's group. Nothing here kills it
// with its parent, so the terminal's hang-up has to reach it.
func childAttributes() *syscall.SysProcAttr { return nil }
