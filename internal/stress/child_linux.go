package stress

import "syscall"

// childAttributes keeps the terminal's signals from a child, and has the kernel
// kill it if this process dies.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
