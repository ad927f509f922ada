//go:build browser

package browser

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

const (
	password = "for-the-test"
	// patience only ends a wait that would never end.
	patience = 2 * time.Minute
)

var (
	chromium    = flag.String("chromium", "chromium", "the browser's `program`")
	screenshots = flag.String("screenshots", "", "save screenshots in this `directory`")
)

// server is a running tabletd.
type server struct {
	Thrift, HTTP string
	t            *testing.T
	dir          string
	process      *exec.Cmd
}

func startServer(t *testing.T, args ...string) *server {
	s := &server{t: t, dir: t.TempDir()}
	if out, err := exec.Command("go", "-C", "../..", "build", "-o", s.dir, "./cmd/tabletd").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	s.process = s.command(`exec tabletd serve --listen 127.0.0.1:0 --http-listen 127.0.0.1:0 "$@"`, args...)
	s.process.Stderr = t.Output()
	stdout, err := s.process.StdoutPipe()
	must(t, err)
	must(t, s.process.Start())
	t.Cleanup(s.kill)
	must(t, json.NewDecoder(stdout).Decode(s))
	return s
}

func (s *server) kill() {
	_ = s.process.Process.Kill() // it may have ended
	_ = s.process.Wait()
}

func (s *server) command(script string, args ...string) *exec.Cmd {
	c := exec.CommandContext(s.t.Context(), "bash", append([]string{"-ec", script, "bash"}, args...)...)
	c.Dir, c.Env = s.dir, []string{
		"PATH=" + s.dir + ":" + os.Getenv("PATH"), "TABLETD_SERVER=" + s.Thrift,
		"TABLETD_ROOT_PASSWORD=" + password, "TABLETD_PASSWORD=" + password,
	}
	return c
}

// sh runs commands as an operator would type them.
func (s *server) sh(script string, args ...string) {
	s.t.Helper()
	if out, err := s.command(script, args...).CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// tab is a page in the browser.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu      sync.Mutex
	console []string
}

// openPage logs in as root.
func (s *server) openPage() *tab {
	t := s.t
	program, err := exec.LookPath(*chromium)
	must(t, err)
	// chromedp adds --no-sandbox for root alone, and makes an empty profile.
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU,
		chromedp.Flag("disable-lcd-text", true), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))...)
	ctx, closeTab := chromedp.NewContext(allocator)
	b := &tab{t: t, ctx: ctx}
	messages := chromedp.Console(ctx)
	var listening sync.WaitGroup
	listening.Go(func() {
		for m, err := range messages {
			if err == nil {
				b.mu.Lock()
				b.console = append(b.console, m.String())
				b.mu.Unlock()
			}
		}
	})
	t.Cleanup(func() { closeTab(); stop(); listening.Wait() })
	run(b, chromedp.Navigate("http://root:"+password+"@"+s.HTTP+"/"))
	return b
}

// wantQuietConsole also shows that the page asked for nothing from elsewhere:
// its policy would refuse that, and say so here.
func (b *tab) wantQuietConsole() {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.console) > 0 {
		b.t.Errorf("the console says:\n%s", strings.Join(b.console, "\n"))
	}
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	must(b.t, err)
	return result
}

// eval takes JavaScript in which $ is document.querySelector.
func eval[T any](b *tab, expression string) T {
	b.t.Helper()
	return run(b, chromedp.EvaluateAsDevTools[T](expression))
}

func (b *tab) text(selector string) string {
	b.t.Helper()
	return eval[string](b, fmt.Sprintf(`$(%q).innerText`, selector))
}

// await polls a condition, which may throw while a page loads.
func (b *tab) await(condition string) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	for poll := time.Tick(50 * time.Millisecond); ; <-poll {
		holds, err := chromedp.Run(ctx, chromedp.EvaluateAsDevTools[bool](condition))
		if holds {
			return
		}
		if ctx.Err() != nil {
			b.t.Fatalf("gave up waiting for %s (%v); the page says:\n%s", condition, err, b.text("body"))
		}
	}
}

func (b *tab) awaitText(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`$(%q).innerText.includes(%q)`, selector, text))
}

// copyCommand presses a problem's button, and returns what the operator would paste.
func (b *tab) copyCommand() string {
	b.t.Helper()
	eval[bool](b, `$("button.copy").click(), true`)
	return eval[string](b, `getSelection().toString()`)
}

// checkLayouts requires the page to fit a phone, a tablet and a desk, in both colour schemes.
func (b *tab) checkLayouts(name string) {
	b.t.Helper()
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(b.t, err)
		for _, width := range []int64{390, 768, 1280} {
			run(b, chromedp.EmulateViewport(width, 800))
			if needed := eval[int64](b, `document.documentElement.scrollWidth`); needed > width {
				b.t.Errorf("%s: the page needs %d pixels of %d", name, needed, width)
			}
			if eval[bool](b, `[...document.querySelectorAll(".scroll")].some(e => e.scrollWidth > e.clientWidth)`) {
				b.t.Errorf("%s: a column is out of sight at %d pixels", name, width)
			}
			if *screenshots != "" {
				path := filepath.Join(*screenshots, fmt.Sprintf("%s-%s-%d.png", name, scheme, width))
				must(b.t, os.WriteFile(path, run(b, chromedp.FullScreenshot(100)), 0o644))
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
