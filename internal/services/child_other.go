//go:build !linux

package services

import "syscall"

// ChildAttributes leaves a child in this process's group. Nothing here kills it
// with its parent, so the terminal's hang-up has to reach it.
func ChildAttributes() *syscall.SysProcAttr { return nil }
