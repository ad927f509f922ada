package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

const (
	// progressInterval is also the delay before the first line, so quick commands show none.
	progressInterval = 400 * time.Millisecond
	// lookTimeout keeps the clock moving while a server is slow to answer. It outlasts
	// the two seconds that a server waits for another.
	lookTimeout = 3 * time.Second
)

// WithProgress runs work. Meanwhile, if standard error is a terminal, it keeps
// one line there with the label, the time taken and whatever detail returns.
// Detail is called from another goroutine.
func WithProgress(ctx context.Context, label string, detail func(context.Context) string, work func() error) error {
	if !term.IsTerminal(int(os.Stderr.Fd())) || os.Getenv("TERM") == "dumb" {
		return work()
	}
	ctx, stop := context.WithCancel(ctx)
	var drawing sync.WaitGroup
	defer drawing.Wait()
	defer stop()
	drawing.Go(func() {
		began, ticks := time.Now(), time.Tick(progressInterval)
		for drawn := false; ; drawn = true {
			select {
			case <-ticks:
			case <-ctx.Done():
				if drawn {
					drawLine("")
				}
				return
			}
			drawLine(fmt.Sprintf("%s, %v: %s", label, time.Since(began).Round(time.Second), detail(ctx)))
		}
	})
	return work()
}

// drawLine replaces the cursor's line. It turns wrapping off meanwhile, since
// only the last line of wrapped text could be erased.
func drawLine(text string) {
	fmt.Fprint(os.Stderr, "\r\x1b[K\x1b[?7l", Printable(text), "\x1b[?7h")
}

// Dial opens a connection that uses a credential, and so needs no login.
type Dial func(ctx context.Context, credential []byte) (*thrift.Client, error)

// Watch runs an operation, and shows what is happening to the table's tablets.
func Watch(ctx context.Context, dial Dial, credential []byte, operation, table string, work func() error) error {
	return watch(ctx, dial, credential, operation+" "+table, work, func(ctx context.Context, client *thrift.Client) (string, error) {
		tablets, err := client.Admin.Tablets(ctx, credential, table)
		return describeTablets(tablets), err
	})
}

// ProgressBar draws a share of a positive total.
func ProgressBar(done, total int64) string {
	const width = 30
	done = min(done, total)
	return fmt.Sprintf("[%-*s] %d%%", width, strings.Repeat("#", int(done*width/total)), done*100/total)
}

// BytesBar is ProgressBar, followed by the two sizes.
func BytesBar(done, total int64) string {
	return fmt.Sprintf("%s, %v of %v", ProgressBar(done, total), status.Bytes(done), status.Bytes(total))
}

// watch looks through a connection of its own, since work keeps the caller's busy.
func watch(ctx context.Context, dial Dial, credential []byte, label string, work func() error, look func(context.Context, *thrift.Client) (string, error)) error {
	var client *thrift.Client
	defer func() {
		if client != nil {
			_ = client.Close() // only read
		}
	}()
	return WithProgress(ctx, label, func(ctx context.Context) string {
		ctx, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		var err error
		if client == nil {
			if client, err = dial(ctx, credential); err != nil {
				return "waiting"
			}
		}
		detail, err := look(ctx, client)
		if err != nil {
			return "waiting" // the right to operate may come without the right to look
		}
		return detail
	}, work)
}

func describeTablets(tablets []*admin.TabletInfo) string {
	states := map[string]int{}
	var files, unflushedBytes int64
	for _, t := range tablets {
		if f := cmp.Or(t.Failure, t.MajcFailure); f != nil {
			return fmt.Sprintf("failing (%s), attempts %d: %s", f.Reason, f.Attempts, f.Message)
		}
		states[t.State]++
		files, unflushedBytes = files+int64(t.Files), unflushedBytes+t.MemtableBytes+t.SpilledBytes
	}
	var counts []string
	for _, state := range slices.Sorted(maps.Keys(states)) {
		counts = append(counts, fmt.Sprintf("%d %s", states[state], state))
	}
	return fmt.Sprintf("tablets %s; files %d; left to flush %s", strings.Join(counts, ", "), files, status.Bytes(unflushedBytes))
}
