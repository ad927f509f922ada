package services

import "syscall"

// ChildAttributes keeps the terminal's signals from a child, and has the kernel
// kill it if this process dies.
func ChildAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
