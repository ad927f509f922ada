package status

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"tabletd/thrift/admin"
)

func TestAShellReadsAWordAsItWasMeant(t *testing.T) {
	for _, word := range []string{
		"table.iterator.minc.a", "", "it's $HOME; `echo x` $(echo y) *", "~", "#", "a b", "!!", "{a,b}", "=ls", "é",
		`back\slash'; echo escaped; '`, "line\nbreak\x1b[2J\u202e\xff",
	} {
		quoted := ShellWord(word)
		if quoted != Printable(quoted) {
			t.Errorf("%q is not printable", quoted)
		}
		echoed, err := exec.Command("sh", "-c", "printf %s "+quoted).Output()
		// A shell without $'...' must take it for one inert word.
		inert := strings.HasPrefix(quoted, "$'") && string(echoed) == "$"+quoted[2:len(quoted)-1]
		if err != nil || string(echoed) != word && !inert {
			t.Errorf("the shell reads %s as %q (%v)", quoted, echoed, err)
		}
	}
	if got, want := ShellWord("a'\n\\"), `$'a\x27\x0A\x5C'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheRepairFitsTheFailure(t *testing.T) {
	unset := func(scope admin.ConfigScope, keys ...string) *admin.Repair {
		return &admin.Repair{Scope: &scope, Change: &admin.ConfigChange{ToUnset: keys}}
	}
	set := func(key string) *admin.Repair {
		return &admin.Repair{Scope: &admin.ConfigScope{}, Change: &admin.ConfigChange{ToSet: map[string]string{key: "true"}}}
	}
	for _, c := range []struct {
		state   string
		failure admin.Failure
		want    string
	}{
		{"open", admin.Failure{Repair: unset(admin.ConfigScope{Table: new("t")}, "table.a", "table.b c")}, "tabletd config unset --table t table.a 'table.b c'"},
		{"open", admin.Failure{Repair: unset(admin.ConfigScope{NamespaceName: new("")}, "table.a")}, "tabletd config unset --namespace '' table.a"},
		{"open", admin.Failure{Repair: unset(admin.ConfigScope{}, "table.a")}, "tabletd config unset table.a"},
		{"open", admin.Failure{Repair: unset(admin.ConfigScope{}, "table.a\x00b")}, ""},
		{"open", admin.Failure{Repair: set("table.a.opt.lossy")}, "tabletd config set table.a.opt.lossy=true"},
		{"open", admin.Failure{Repair: set("table.a=b.opt.lossy")}, ""},
		{"open", admin.Failure{Reason: "context", Property: new("table.a")}, "tabletd config check --table t"},
		{"open", admin.Failure{Reason: "stalled"}, "tabletd config get --table t"},
		{"open", admin.Failure{Reason: "io"}, ""},
		{"error", admin.Failure{Reason: "io"}, "tabletd load t"},
		{"error", admin.Failure{Reason: "catalog"}, ""},
	} {
		got := RepairTablet(&admin.TabletInfo{Table: "t", State: c.state, Failure: &c.failure})
		if got.Command != c.want || got.Advice == "" {
			t.Errorf("%s, %v: got %+v, want the command %q", c.state, &c.failure, got, c.want)
		}
	}
}

func TestACatalogInEtcdIsNotRepairedOnADisk(t *testing.T) {
	for _, state := range []string{"open", "error"} {
		failure := &admin.Failure{Reason: "catalog", Message: "etcd at 127.0.0.1:1: no answer"}
		if got := RepairTablet(&admin.TabletInfo{State: state, Failure: failure}); !strings.HasPrefix(got.Advice, "repair etcd") {
			t.Errorf("%s: %v", state, got)
		}
	}
}

func TestLengthsOfTime(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second: "0s", 59999 * time.Millisecond: "59s", time.Minute: "1m 0s", 3725 * time.Second: "1h 2m", 50 * time.Hour: "2d 2h",
	} {
		if got := Time(5000).Until(5000 + Time(d.Milliseconds())); got != want {
			t.Errorf("%v reads %q, want %q", d, got, want)
		}
	}
}

func TestTheTextOfAReport(t *testing.T) {
	const now = 1772442847000
	failure := func(message string) *admin.Failure {
		return &admin.Failure{Reason: "io", Message: message, SinceMs: now - 192_000, Attempts: 25, NextRetryMs: new(int64(now + 3500))}
	}
	got := NewReport(&admin.ServerStatus{
		Server: "127.0.0.1:42424", Version: "v1", StartedMs: now - 7_200_000, NowMs: now, LogFailure: new("disk full"),
		MemoryUsedBytes: 3 << 20, MemoryBudgetBytes: 256 << 20, HeldWrites: 1, LogBytes: 100 << 20, LogLimitBytes: 640 << 20, LogSegments: 2,
		Problems: []*admin.Problem{{
			Kind: "minc", Failure: failure("write a: disk full"), Tables: []string{"a", "b", "c", "d"}, Tablets: 2500,
			Examples: []*admin.TabletInfo{
				{Table: "a", ID: 1, EndRow: []byte("m\t"), Failure: failure("write a: disk full")},
				{Table: "b", ID: 2, Failure: failure("write b: disk full")},
			},
			MemtableBytes: 3 << 20, LogSegments: 2, EarlierLogs: 1, HeldWrites: map[string]string{"b": "past the quota"},
		}},
		Tables: []*admin.TableStatus{
			{Name: "a", State: "online", Tablets: 10000, FailingTablets: 2498, LogSegments: 1, TabletStates: map[string]int32{"open": 9998, "error": 1, "unloaded": 1}},
			{Name: "b", State: "online", Tablets: 1, LogSegments: 2, SpilledBytes: 1 << 30, SpillQuotaBytes: 10 << 30, TabletStates: map[string]int32{"open": 1}},
			{Name: "e", State: "offline", Tablets: 1, TabletStates: map[string]int32{"offline": 1}},
		},
		Compactions: []*admin.Compaction{{Kind: "majc", Table: "b", StartedMs: now - 2000, EntriesRead: 1234}},
	}).Text()
	const want = `tabletd v1 at 127.0.0.1:42424, up 2h 0m
2 problems: 9,999 of 10,002 tablets open, in 3 tables

The log cannot be written
  Cause      io: disk full
  Meanwhile  Writes fail; reads go on. The server resumes by itself once the disk works.
  To repair  make the server's volumes writable, with space to spare.

Minor compactions fail in a, b and 2 other tables
  Cause          io: write a: disk full
  Since          3m 12s ago (2026-03-02T09:10:55Z), 25 attempts
  Next retry     in 4s
  Holds          3.0 MiB of memory, 0 B in spills, 2 log segments, 1 log from before the start
  Writes         held, then refused, in b: past the quota
  Meanwhile      Nothing is lost, and the tablets stay open. They cannot flush, split, merge or unload.
  2,500 tablets  a 1 (-inf, m\x09]
                 b 2 (-inf, +inf]
                   write b: disk full
                 and 2,498 more
  To repair      make the server's volumes writable, with space to spare.

TABLE  STATE                                  TABLETS  MEMORY  SPILLED            FILES  SIZE
a      2,497 failing, 1 in error, 1 unloaded  10,000   0 B     0 B                0      0 B
b      online                                 1        0 B     1.0 GiB of 10 GiB  0      0 B
e      offline                                1        0 B     0 B                0      0 B

Memory   3.0 MiB of 256 MiB, 0 B being flushed, 1.0 GiB spilled, 1 write held
Log      100 MiB of 640 MiB, in 2 segments, kept by b
Mincs    0 completed, 0 failed
Majcs    0 completed, 0 failed, 0 queued
Running  majc of b (-inf, +inf] for 2s, 1,234 entries read
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
