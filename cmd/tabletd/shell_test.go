package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
)

const (
	keyUp, keyLeft, keyTab, keyEnter = "\x1b[A", "\x1b[D", "\t", "\r"
	ctrlC, ctrlD, ctrlR              = "\x03", "\x04", "\x12"
	// erased is how a line of progress ends.
	erased = "\r\x1b[K\x1b[?7l\x1b[?7h"
)

// desk is a server, and a home directory in which commands run.
type desk struct {
	t      *testing.T
	ctx    context.Context
	dir    string
	server *serverProcess
}

func newDesk(t *testing.T) *desk {
	d := newEmptyDesk(t)
	d.serve()
	return d
}

// newEmptyDesk starts no server.
func newEmptyDesk(t *testing.T) *desk {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return &desk{t: t, ctx: ctx, dir: t.TempDir()}
}

func (d *desk) serve(args ...string) {
	var err error
	if d.server, err = startServer(d.ctx, d.dir, []string{noExitPause}, args...); err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(d.server.kill)
}

func (d *desk) command(args ...string) *exec.Cmd {
	command := exec.CommandContext(d.ctx, "tabletd", args...)
	command.Dir, command.Env = d.dir, []string{noExitPause, "HOME=" + d.dir, "INPUTRC=" + os.DevNull, "TERM=xterm", "TABLETD_SERVER=" + d.server.Thrift}
	return command
}

func (d *desk) run(args ...string) string {
	d.t.Helper()
	printed, err := d.command(args...).CombinedOutput()
	if err != nil {
		d.t.Fatalf("%q: %v\n%s", args, err, printed)
	}
	return string(printed)
}

// terminal is a command that runs on a pseudo-terminal.
type terminal struct {
	t       *testing.T
	command *exec.Cmd
	pty     *os.File
	// printed is all that it has shown. The next expect starts at seen.
	printed string
	seen    int
}

func (d *desk) onTerminal(command *exec.Cmd) *terminal {
	f, err := pty.StartWithSize(command, &pty.Winsize{Rows: 40, Cols: 200})
	if err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(func() {
		_ = command.Process.Kill() // it may have exited
		_ = command.Wait()
		_ = f.Close()
	})
	return &terminal{t: d.t, command: command, pty: f}
}

// expect waits for each text in turn. A command that hangs is killed, which ends the wait.
func (term *terminal) expect(texts ...string) {
	term.t.Helper()
	buffer := make([]byte, 4096)
	for _, text := range texts {
		for !strings.Contains(term.printed[term.seen:], text) {
			n, err := term.pty.Read(buffer)
			if err != nil {
				term.t.Fatalf("the terminal never showed %q (%v), but:\n%q", text, err, term.printed[term.seen:])
			}
			term.printed += string(buffer[:n])
		}
		term.seen += strings.Index(term.printed[term.seen:], text) + len(text)
	}
}

// press types keys, and then expects texts.
func (term *terminal) press(keys string, texts ...string) {
	term.t.Helper()
	if _, err := term.pty.WriteString(keys); err != nil {
		term.t.Fatal(err)
	}
	term.expect(texts...)
}

// enter ends a line, expects texts, and waits for the next prompt.
func (term *terminal) enter(keys string, texts ...string) {
	term.t.Helper()
	term.press(keys+keyEnter, "\r\n")
	term.expect(append(texts, "> ")...)
}

func (term *terminal) wantExit(code int) {
	term.t.Helper()
	go func() { // macOS holds an exit until the output is read
		for buffer := make([]byte, 4096); ; {
			if _, err := term.pty.Read(buffer); err != nil {
				return
			}
		}
	}()
	err := term.command.Wait()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited || term.command.ProcessState.ExitCode() != code {
		term.t.Fatalf("exit: %v, want code %d", err, code)
	}
}

func (d *desk) shell(args ...string) *terminal {
	d.t.Helper()
	term := d.onTerminal(d.command(append([]string{"shell"}, args...)...))
	term.expect("root@" + d.server.Thrift + "> ")
	return term
}

func (d *desk) wantHistory(lines ...string) {
	d.t.Helper()
	path := filepath.Join(d.dir, ".tabletd_history")
	saved, err := os.ReadFile(path)
	if want := strings.Join(lines, "\n") + "\n"; err != nil || string(saved) != want {
		d.t.Errorf("the history is\n%s(%v), want\n%s", saved, err, want)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		d.t.Errorf("the history must be for its owner alone: %v, %v", info, err)
	}
}

func TestShellEditsRecallsAndCompletes(t *testing.T) {
	d := newDesk(t)
	term := d.shell()
	term.enter("createta"+keyTab+"fruit", " fruit")
	term.enter("insert r f q é本😀" + keyLeft + keyLeft + "日z")
	term.press("insert s f q a\ninsert s f q ab\r\nscan -r s\r", "s f:q []\tab\r\n", "> ") // pasted
	term.enter("nota" + keyTab)
	term.enter("scan --show-t"+keyTab+"-t fr"+keyTab+"-r r", "r f:q [] 1", "\té日z本😀\r\n")
	term.enter("scan -t fruit -r s", "s f:q []\tab\r\n")
	term.enter(keyUp, "s f:q []\tab\r\n")
	term.press("delete"+keyTab, "deleteiter  deletenamespace  deleterows  deletetable", "> delete")
	term.press(ctrlC, "\r\n", "> ")
	term.enter("grant Table.RE" + keyTab + "-u ro" + keyTab + "-t fruit")
	term.enter("config -s table.split.thr" + keyTab + "2G")
	term.enter("scan -t missing", "tabletd: ", "does not exist")
	term.press(ctrlD)
	term.wantExit(0)
	d.wantHistory("createtable fruit", "insert r f q é日z本😀", "insert s f q a", "insert s f q ab", "scan -r s", "notable ",
		"scan --show-timestamps -t fruit -r r", "scan -t fruit -r s", "grant Table.READ -u root -t fruit",
		"config -s table.split.threshold=2G", "scan -t missing")

	term = d.shell()
	term.enter(strings.Repeat(keyUp, 4), "s f:q []\tab\r\n")
	term.enter("-r r"+ctrlR, "\té日z本😀\r\n")
	term.enter("scan"+ctrlR+ctrlR+ctrlR, "does not exist")
	term.enter("history", "1: createtable fruit\r\n")
	term.enter("history -c")
	term.press("exit" + keyEnter)
	term.wantExit(0)
	d.wantHistory("exit")
}

func TestShellTakesALongLineWholeOrNotAtAll(t *testing.T) {
	d := newDesk(t)
	term := d.shell()
	term.enter("createtable t")
	value := strings.Repeat("日本é", 450)
	for _, line := range []string{"insert a f q " + value, "insert b f q " + strings.Repeat("x", 5000)} {
		go func() { _, _ = term.pty.WriteString(line + keyEnter) }() // it blocks until the echo is read
		term.expect(line[:10], " t> ")
	}
	term.enter("scan", "a f:q []\t"+value+"\r\n")
	if !strings.Contains(term.printed, "put a longer one in a script") || strings.Contains(d.run("scan", "t"), "b f:q") {
		t.Error("a line that was cut short was not refused")
	}
}

func TestShellKeepsPasswordsOffTheScreenAndOutOfTheHistory(t *testing.T) {
	d := newDesk(t)
	term := d.shell()
	term.press("createuser ana"+keyEnter, "Enter new password for 'ana': ")
	term.press("scan hunter2"+keyEnter, "confirm new password") // a password that looks like a command
	term.enter("scan hunter2")
	term.press("createuser bo\rscan hunter3\rscan hunter3\rusers\r", "ana\r\nbo\r\nroot\r\n", "> ") // pasted
	term.press("user ana"+keyEnter, "Enter password for user ana: ")
	term.enter(keyUp+"scan hunter2", "ana@")
	if strings.Contains(term.printed, "hunter") {
		t.Errorf("a password was shown:\n%q", term.printed)
	}
	term.press("setiter -t t -p 1 -scan -vers"+keyEnter, "maxVersions")
	term.enter("scan hunter4", "tabletd: ") // no answer is kept
	for _, slip := range []string{"hunter4", "createuser cy hunter4", "passwd -p hunter4", "config -s table.custom.password=hunter4"} {
		term.enter(slip, "tabletd: ")
	}
	term.press("exit" + keyEnter)
	term.wantExit(0)
	d.wantHistory("createuser ana", "createuser bo", "users", "user ana", "setiter -t t -p 1 -scan -vers", "exit")

	term = d.onTerminal(d.command("shell", "-u", "bo", "-e", "whoami"))
	term.expect("Password for bo: ")
	term.press("scan hunter3"+keyEnter, "\nbo\r\n")
	term.wantExit(0)
}

func TestShellOnADumbTerminal(t *testing.T) {
	d := newDesk(t)
	command := d.command("shell")
	command.Env = append(command.Env, "TERM=dumb")
	term := d.onTerminal(command)
	term.expect("> ")
	term.press("\n", "> ")
	term.press("createtable t\n", " t> ")
	term.press("deletetable\n", "(yes|no)? ")
	term.press("y\n", "has been deleted", "> ")
	if strings.Contains(term.printed, "\x1b") {
		t.Errorf("it was sent escapes:\n%q", term.printed)
	}
	term.press(ctrlD)
	term.wantExit(0)
}

func TestShellOutlivesItsServer(t *testing.T) {
	d := newDesk(t)
	term := d.shell()
	term.enter("createtable t")
	d.server.kill()
	term.enter("scan", "no server answers")
	d.serve("--listen", d.server.Thrift)
	term.enter("insert r f q v")
	d.server.kill()
	d.serve("--listen", d.server.Thrift)
	term.enter("scan", "r f:q []\tv")
}

func TestLongOperationsShowProgress(t *testing.T) {
	const fault = "table.iterator.minc.fault"
	d := newDesk(t)
	d.run("shell", "-e", fmt.Sprintf("createtable t -prop %s.opt.mode=stall\ninsert r f q v\nconfig -t t -s %[1]s=30,tabletd.FaultIterator", fault))

	shell := d.shell()
	shell.press("flush -t t -w"+keyEnter, "flush t, ", ": tablets 1 open; files 0; left to flush ")
	shell.press(ctrlC, erased, "interrupted", "> ")

	d.run("config", "set", "--table", "t", fault+".opt.mode=error", fault+".opt.message=on purpose")
	shell.press("compact -t t -w" + keyEnter)
	var commands []*terminal
	for _, args := range [][]string{{"flush", "t"}, {"split", "t", "m"}, {"unload", "t"}} {
		commands = append(commands, d.onTerminal(d.command(append(args, "--wait", "1h")...)))
	}
	for _, term := range commands {
		term.expect(term.command.Args[1]+" t, ", "failing (iterator), attempts ", "on purpose")
	}
	shell.expect("compact t, ", "on purpose")
	shell.press(ctrlC, erased, "interrupted", "> ")

	// Only the unload goes on, since it would take the tablet from the others.
	for _, term := range commands[:2] {
		term.press(ctrlC)
		term.wantExit(-1)
	}
	shell.enter("deleteiter -t t -n fault -minc")
	commands[2].expect(erased)
	commands[2].wantExit(0)
}
