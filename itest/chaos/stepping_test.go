//go:build cluster

package chaos

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/internal/config"
	"tabletd/internal/faultfs"
	"tabletd/internal/services"
	"tabletd/internal/stress/rig"
	"tabletd/server"
	"tabletd/volume"
)

// directorVariable makes the test binary a stepping server: one that tells the test of
// each step of a copy, and takes it only once that has answered. It sees the steps from
// outside, through its file system and through proxies before its port and before etcd.
const directorVariable = "TABLETD_CHAOS_DIRECTOR"

// As docs/formats/peer.md has them.
const (
	peerMagic           = "\xffTBLPEER"
	peerCall, peerReply = 4, 5
)

var (
	copyMethods = regexp.MustCompile(`^(handOver|catchUp|(begin|read|start)Copy|pollCopies|load)$`)
	copyPaths   = regexp.MustCompile(`^(files|copies|replicas)/`)
	// pathIDs are the parts of a path that differ from run to run.
	pathIDs = regexp.MustCompile(`[^/]*_\d+|[0-9a-f-]{8,}`)
)

// steppingCluster is on private disks.
type steppingCluster struct {
	*cluster
	// onStep runs before each step, on a goroutine of its own.
	onStep atomic.Pointer[func(at *rig.Server, step string)]
}

func startStepping(t *testing.T, properties ...string) *steppingCluster {
	c := new(steppingCluster)
	director := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if onStep := c.onStep.Load(); onStep != nil {
			(*onStep)(c.At(r.FormValue("server")), r.FormValue("step"))
		}
	}))
	t.Cleanup(director.Close)
	self, err := os.Executable()
	must(t, err)
	c.cluster = startEmpty(t, rig.Options{
		Program: self, Env: append(os.Environ(), directorVariable+"="+director.URL), Private: true, Properties: properties,
	})
	return c
}

// serveStepping takes the arguments of `tabletd serve`, and runs until it is killed.
func serveStepping(director string, arguments []string) (err error) {
	o := server.Options{RootPassword: os.Getenv("TABLETD_ROOT_PASSWORD"), Logger: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	flags.StringVar(&o.DataDir, "data-dir", "", "")
	flags.StringVar(&o.Instance, "instance", "", "")
	flags.StringVar(&o.Advertise, "listen", "", "")
	flags.StringVar(&o.HTTPListen, "http-listen", "", "")
	file, etcd := flags.String("config", "", ""), flags.String("etcd", "", "")
	_ = flags.Parse(arguments[1:]) // it exits on an error
	if o.Properties, err = config.LoadFile(*file); err != nil {
		return err
	}
	s := &stepper{director: director, address: o.Advertise, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}}
	disk := faultfs.Wrap(volume.Local())
	disk.Inject(func(op faultfs.Op) faultfs.Fault {
		// To a process that is killed or paused, a sync changes nothing.
		changes := op.Kind.Mutates() && op.Kind != faultfs.Sync && op.Kind != faultfs.SyncDir
		if name, _ := filepath.Rel(o.DataDir, op.Path); changes && copyPaths.MatchString(name) {
			s.step(op.Kind.String() + " " + pathIDs.ReplaceAllString(name, "*"))
		}
		return faultfs.Fault{}
	})
	port, portErr := services.FreePort()
	front, frontErr := net.Listen("tcp", o.Advertise)
	toEtcd, etcdErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(portErr, frontErr, etcdErr); err != nil {
		return err
	}
	o.FS, o.Listen, o.Etcd = disk, "127.0.0.1:"+port, []string{toEtcd.Addr().String()}
	go relay(front, o.Listen, s.watchPeer)
	go relay(toEtcd, *etcd, s.watchEtcd)
	started, err := server.Start(context.Background(), o)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(map[string]string{"thrift": o.Advertise, "http": started.HTTPAddress()})
	}
	if err != nil {
		return err
	}
	select {}
}

type stepper struct {
	director, address string
	client            *http.Client
}

func (s *stepper) step(name string) {
	response, err := s.client.PostForm(s.director, url.Values{"server": {s.address}, "step": {name}})
	if err != nil {
		panic(err)
	}
	_ = response.Body.Close()
}

// pump passes on one direction of a connection, until that fails.
type pump func(to io.Writer, from *bufio.Reader)

func relay(listener net.Listener, target string, watch func(requests *bufio.Reader) (up, down pump)) {
	for {
		client, err := listener.Accept()
		if err != nil {
			panic(err)
		}
		go func() {
			defer func() { _ = client.Close() }()
			server, err := net.Dial("tcp", target)
			if err != nil {
				return
			}
			defer func() { _ = server.Close() }()
			requests := bufio.NewReader(client)
			up, down := watch(requests)
			go func() {
				up(server, requests)
				_ = server.Close()
			}()
			down(client, bufio.NewReader(server))
		}()
	}
}

func chunks(see func([]byte)) pump {
	return func(to io.Writer, from *bufio.Reader) {
		for buffer := make([]byte, 64<<10); ; {
			n, readErr := from.Read(buffer)
			see(buffer[:n])
			if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
				return
			}
		}
	}
}

func frames(skip int, see func(kind byte, body []byte)) pump {
	return func(to io.Writer, from *bufio.Reader) {
		for _, err := io.CopyN(to, from, int64(skip)); err == nil; {
			var header []byte
			if header, err = from.Peek(5); err != nil {
				return
			}
			frame := make([]byte, 5+binary.BigEndian.Uint32(header[1:]))
			if _, err = io.ReadFull(from, frame); err == nil {
				see(frame[0], frame[5:])
				_, err = to.Write(frame)
			}
		}
	}
}

// watchPeer makes a step of each call before it is served, and of its reply before that is sent.
func (s *stepper) watchPeer(requests *bufio.Reader) (up, down pump) {
	if magic, _ := requests.Peek(len(peerMagic)); string(magic) != peerMagic {
		return chunks(func([]byte) {}), chunks(func([]byte) {})
	}
	var method atomic.Value
	step := func(what string) {
		if name := method.Load().(string); copyMethods.MatchString(name) {
			s.step(what + " " + name)
		}
	}
	return frames(len(peerMagic), func(kind byte, body []byte) {
			if kind == peerCall {
				method.Store(string(body[1 : 1+body[0]]))
				step("serve")
			}
		}), frames(0, func(kind byte, _ []byte) {
			if kind == peerReply {
				step("answer")
			}
		})
}

// watchEtcd makes a step of each write of a tablet's record, and of the news that it has been applied.
func (s *stepper) watchEtcd(*bufio.Reader) (up, down pump) {
	var pending atomic.Pointer[string]
	hasRecord := func(chunk []byte) bool { return bytes.Contains(chunk, []byte(`"rows":{`)) }
	return chunks(func(chunk []byte) {
			if !hasRecord(chunk) {
				return
			}
			words := []string{"a record"}
			for _, field := range []string{"movingTo", "former"} {
				if bytes.Contains(chunk, []byte(`"`+field+`":`)) {
					words = append(words, field)
				}
			}
			what := strings.Join(words, " with ")
			s.step("commit " + what)
			pending.Store(&what)
		}), chunks(func(chunk []byte) {
			if !hasRecord(chunk) {
				return
			} else if what := pending.Swap(nil); what != nil {
				s.step("hear of " + *what)
			}
		})
}
