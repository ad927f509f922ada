package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

const (
	// nowhere is an address that nothing can listen on. It stands in for the
	// default one, which may be someone's real server.
	nowhere = "127.0.0.1:0"
	// patience only ends a test that hangs.
	patience = 8 * time.Minute
	// noExitPause spares each command the second that the race detector waits at exit.
	noExitPause = "GORACE=atexit_sleep_ms=0"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"tabletd": main, "pausing-tabletd": pausingMain, "curl": curlStandIn})
}

// TestScripts runs the real command against real servers. Besides testscript's
// own commands, a script has:
//
//	serve ARG...        start a server on free ports, logging to serve.log; sets TABLETD_SERVER and HTTP
//	signal INT|TERM     signal it
//	stopped CODE        wait for it to exit with that code
//	await TEXT          wait for text in serve.log
//	exits CODE ARG...   run tabletd, which must exit with that code
//	unread CODE ARG...  the same, with nobody reading standard output
//	settled ARG...      run tabletd, again while it says that a server was too slow to answer
//	until REGEXP ARG... run tabletd, again until its standard output matches
//	certificate NAME    write NAME.pem and NAME.key, self-signed for 127.0.0.1
func TestScripts(t *testing.T) { runScripts(t, "script") }

func runScripts(t *testing.T, dir string, variables ...string) {
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", dir),
		Setup: func(env *testscript.Env) error {
			env.Vars = append(append(env.Vars, variables...), "TABLETD_SERVER="+nowhere, noExitPause)
			env.Values[serverKey{}] = new(serverProcess)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"serve": scriptServe, "signal": scriptSignal, "stopped": scriptStopped, "await": scriptAwait,
			"exits": scriptExits, "unread": scriptUnread, "settled": scriptSettled, "until": scriptUntil, "certificate": scriptCertificate,
		},
	})
}

type serverKey struct{}

type serverProcess struct {
	*exec.Cmd
	addresses
}

// startServer runs `tabletd serve` in dir until it exits or ctx ends.
func startServer(ctx context.Context, dir string, env []string, args ...string) (*serverProcess, error) {
	log, err := os.Create(filepath.Join(dir, "serve.log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	s := &serverProcess{Cmd: exec.CommandContext(ctx, "tabletd", append([]string{"serve", "--listen", nowhere, "--http-listen", nowhere}, args...)...)}
	s.Dir, s.Env, s.Stderr = dir, env, log
	stdout, err := s.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := s.Start(); err != nil {
		return nil, err
	}
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	err = json.Unmarshal([]byte(line), &s.addresses)
	if want := fmt.Sprintf(`{"thrift":%q,"http":%q}`+"\n", s.Thrift, s.HTTP); err != nil || line != want {
		s.kill()
		logged, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("serve printed %q, and logged:\n%s", line, logged)
	}
	return s, nil
}

func (s *serverProcess) kill() {
	_ = s.Process.Kill() // it may have exited
	_ = s.Wait()
}

func scriptEnv(ts *testscript.TestScript) []string {
	env := []string{noExitPause}
	for _, name := range []string{"SERVER", "USER", "PASSWORD", "ROOT_PASSWORD", "SHARED_SECRET"} {
		env = append(env, "TABLETD_"+name+"="+ts.Getenv("TABLETD_"+name))
	}
	return env
}

func scriptServer(ts *testscript.TestScript) *serverProcess {
	return ts.Value(serverKey{}).(*serverProcess)
}

func scriptServe(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	ts.Defer(cancel)
	s, err := startServer(ctx, ts.MkAbs("."), scriptEnv(ts), args...)
	ts.Check(err)
	ts.Defer(s.kill)
	*scriptServer(ts) = *s
	ts.Setenv("TABLETD_SERVER", s.Thrift)
	ts.Setenv("HTTP", s.HTTP)
}

func scriptSignal(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(scriptServer(ts).Process.Signal(map[string]os.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM}[args[0]]))
}

func scriptStopped(ts *testscript.TestScript, _ bool, args []string) {
	wantExit(ts, scriptServer(ts).Wait(), args[0])
	ts.Setenv("TABLETD_SERVER", nowhere)
}

func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	poll, timeout := time.Tick(10*time.Millisecond), time.After(patience)
	for !strings.Contains(ts.ReadFile("serve.log"), args[0]) {
		select {
		case <-poll:
		case <-timeout:
			ts.Fatalf("the server never logged %q", args[0])
		}
	}
}

func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	wantExit(ts, ts.Exec("tabletd", args[1:]...), args[0])
}

func scriptSettled(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if ts.Check(ts.Exec("tabletd", args...)); !strings.Contains(ts.ReadFile("stdout"), "timed out after") {
			return
		}
	}
	ts.Fatalf("a server never answered")
}

func scriptUntil(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if ts.Check(ts.Exec("tabletd", args[1:]...)); regexp.MustCompile(args[0]).MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("the output never matched %q", args[0])
}

func scriptUnread(ts *testscript.TestScript, _ bool, args []string) {
	reader, writer, err := os.Pipe()
	ts.Check(err)
	ts.Check(reader.Close())
	defer func() { _ = writer.Close() }()
	command := exec.Command("tabletd", args[1:]...)
	command.Dir, command.Env, command.Stdout, command.Stderr = ts.MkAbs("."), scriptEnv(ts), writer, ts.Stderr()
	wantExit(ts, command.Run(), args[0])
}

func wantExit(ts *testscript.TestScript, err error, want string) {
	code := 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != want {
		ts.Fatalf("exit code %d (%v), want %s", code, err, want)
	}
}

func scriptCertificate(ts *testscript.TestScript, _ bool, args []string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ts.Check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	template.Subject.CommonName = args[0]
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	ts.Check(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
}

func httpGet(url string) ([]byte, error) {
	response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = cmp.Or(err, errors.New(response.Status))
	}
	return body, err
}

// curlStandIn is `curl -s URL`, so that the tests need no tool but sh.
func curlStandIn() {
	if len(os.Args) != 3 || os.Args[1] != "-s" {
		panic("this stand-in knows only: curl -s URL")
	}
	body, err := httpGet(os.Args[2])
	if err != nil {
		panic(err)
	}
	fmt.Printf("%s", body)
}
