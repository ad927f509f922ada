package rpc

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/codec"
	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/iterator"
	"tabletd/thrift/proxy"
)

func TestFollowing(t *testing.T) {
	key := &proxy.Key{Row: []byte("r"), ColFamily: []byte("f"), ColQualifier: []byte("q"), ColVisibility: []byte("v"), Timestamp: math.MinInt64}
	for part, want := range []string{`r\x00 : []`, `r f\x00: []`, `r f:q\x00 []`, `r f:q [v\x00]`, `r f:q [v]`} {
		got := codec.KeyFromProxy(must(following(key, proxy.PartialKey(part)))).String()
		if want += " 9223372036854775807"; got != want {
			t.Errorf("part %d: %s, want %s", part, got, want)
		}
	}
	for _, part := range []proxy.PartialKey{-1, 5} {
		if _, err := following(key, part); err == nil {
			t.Errorf("part %d was accepted", part)
		}
	}
}

func TestRangeOrder(t *testing.T) {
	a, b := &cell.Key{Row: []byte("a")}, &cell.Key{Row: []byte("b")}
	for _, c := range []struct {
		r  cell.Range
		ok bool
	}{
		{cell.Range{Start: a, Stop: b}, true},
		{cell.Range{Start: b, Stop: a, StartInclusive: true}, false},
		{cell.Range{Start: a, Stop: a, StartInclusive: true}, true},
		{cell.Range{Start: a, Stop: a, StopInclusive: true}, false},
	} {
		if err := checkRange(c.r); (err == nil) != c.ok {
			t.Errorf("%+v: %v", c.r, err)
		}
	}
}

func TestRowSpan(t *testing.T) {
	for flags, want := range []string{"c", "bc", "cd", "bcd"} {
		r, got := rowSpan([]byte("b"), flags&1 != 0, []byte("d"), flags&2 != 0), ""
		for _, row := range []byte("abcde") {
			if r.Contains(&cell.Key{Row: []byte{row}, Family: []byte("f")}) {
				got += string(row)
			}
		}
		if got != want {
			t.Errorf("flags %b: rows %s, want %s", flags, got, want)
		}
	}
}

func TestExceptions(t *testing.T) {
	denied := &security.Error{Code: security.PermissionDenied, User: "u", Table: "t", Explanation: "no"}
	missing := &manager.Error{Kind: manager.TableNotFound, Message: "Table t does not exist"}
	violated := &manager.Violations{Mutations: 2, Kinds: []iterator.Violation{{Class: "C", Code: 1, Description: "\xff"}}}
	malformed := manager.Invalidf("malformed")
	for _, c := range []struct {
		got        error
		kind, text string
	}{
		{proxyError(denied), "*proxy.AccumuloSecurityException", "client.AccumuloSecurityException: Error PERMISSION_DENIED for user u on table t - no"},
		{proxyError(missing), "*proxy.TableNotFoundException", "client.TableNotFoundException: Table t does not exist"},
		{proxyError(&manager.Error{Kind: manager.TableOffline}), "*proxy.AccumuloException", "TableOfflineException"},
		{proxyError(&manager.Error{Kind: manager.Refused, Message: "cause"}), "*proxy.AccumuloException", "cause"},
		{readError(missing), "*proxy.AccumuloSecurityException", "Table t does not exist"},
		{readError(&unknownSession{scannerKind}), "*proxy.UnknownScanner", "idle.max"},
		{readError(errNoMoreEntries), "*proxy.NoMoreEntriesException", "no more"},
		{conditionalError(missing), "*proxy.AccumuloException", "Table t does not exist"},
		{conditionalError(&unknownSession{conditionalKind}), "*proxy.UnknownWriter", "conditional"},
		{flushError("t", malformed), "*proxy.MutationsRejectedException", "malformed"},
		{flushError("", &unknownSession{writerKind}), "*proxy.UnknownWriter", "unknown writer"},
		{writeError("t", denied), "*proxy.MutationsRejectedException", "security codes: {t=[PERMISSION_DENIED]}"},
		{writeError("t", violated), "*proxy.MutationsRejectedException", "constraint violation codes : [1]"},
		{writeError("t", errors.Join(malformed, violated)), "*proxy.AccumuloException", "code 1: \uFFFD"},
		{adminError(denied), "*admin.Denied", "PERMISSION_DENIED"},
		{adminError(missing), "*admin.NotFound", "Table t"},
		{adminError(malformed), "*admin.InvalidArgument", "malformed"},
		{adminError(&manager.Error{Kind: manager.Refused, Message: "cause"}), "*admin.Refused", "cause"},
		{adminError(errors.New("other")), "*admin.Unavailable", "other"},
	} {
		if fmt.Sprintf("%T", c.got) != c.kind || !strings.Contains(c.got.Error(), c.text) {
			t.Errorf("%T %q, want %s with %q", c.got, c.got.Error(), c.kind, c.text)
		}
	}
}
