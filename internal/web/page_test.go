package web

import (
	"context"
	"crypto/tls"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/internal/status"
	"tabletd/internal/tserver"
	"tabletd/thrift/admin"
)

// fixed is a server whose status never changes.
type fixed struct {
	status  admin.ServerStatus
	tablets []*admin.TabletInfo
}

func (f *fixed) Status(context.Context, []byte) (*admin.ServerStatus, error) { return &f.status, nil }

func (f *fixed) Tablets(context.Context, []byte, string) ([]*admin.TabletInfo, error) {
	return slices.Clone(f.tablets), nil
}

func open(t *testing.T, thriftTLS *tls.Config, f *fixed) *Page {
	p := NewPage(thriftTLS, slog.New(slog.DiscardHandler))
	t.Cleanup(p.Open(Source{
		Login: func(context.Context, string, []byte) ([]byte, error) { return nil, nil },
		Admin: f, Totals: func() tserver.Totals { return tserver.Totals{} },
	}))
	return p
}

func get(p *Page, peer, query string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, "/?"+query, nil), httptest.NewRecorder()
	request.RemoteAddr = peer
	request.SetBasicAuth("root", "any")
	p.ServeHTTP(response, request)
	return response
}

const local, remote = "127.0.0.1:1", "192.0.2.1:1"

func TestThePageIsNoWayAroundTLS(t *testing.T) {
	mutual := &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert}
	for i, c := range []struct {
		thriftTLS *tls.Config
		peer      string
		want      int
	}{
		{nil, remote, http.StatusOK},
		{&tls.Config{}, local, http.StatusOK},
		{&tls.Config{}, "[::1]:1", http.StatusOK},
		{&tls.Config{}, remote, http.StatusForbidden},
		{mutual, local, http.StatusForbidden},
	} {
		if got := get(open(t, c.thriftTLS, &fixed{}), c.peer, ""); got.Code != c.want {
			t.Errorf("case %d: got %d, want %d: %s", i, got.Code, c.want, got.Body)
		}
	}
}

func TestThePageWaitsForTheStart(t *testing.T) {
	if got := get(NewPage(nil, slog.Default()), local, ""); got.Code != http.StatusServiceUnavailable {
		t.Errorf("got %d: %s", got.Code, got.Body)
	}
}

func TestWhatUsersChoseStaysText(t *testing.T) {
	const chosen, shown = "\"'><u>&amp;\x1b\u202e\xff", `"'><u>&amp;\x1B\xE2\x80\xAE\xFF`
	failure := func(message string) *admin.Failure {
		return &admin.Failure{Reason: chosen, Message: message, SinceMs: 1, Repair: &admin.Repair{
			Scope: &admin.ConfigScope{Table: new(chosen)}, Change: &admin.ConfigChange{ToUnset: []string{chosen}},
		}}
	}
	copies := []*admin.TabletCopy{{
		Table: chosen, EndRow: []byte(chosen), Source: chosen, Target: chosen, Standby: true, Move: true, State: chosen, Error: new(chosen + "!"),
	}}
	tablets := []*admin.TabletInfo{
		{Table: chosen, State: "open", Copies: copies},
		{Table: chosen, State: "open", EndRow: []byte(chosen), Failure: failure(chosen + "!")},
		{Table: chosen, State: "open", PrevEndRow: []byte(chosen), MajcFailure: failure(chosen)},
		{Table: chosen, State: "unknown", PrevEndRow: []byte(chosen), Server: chosen, Reason: new(chosen)},
	}
	p := open(t, nil, &fixed{tablets: tablets, status: admin.ServerStatus{
		Server: chosen, Version: chosen, InstanceId: chosen, LogFailure: new(chosen),
		Tables: []*admin.TableStatus{{Name: chosen, State: chosen, LogSegments: 1}},
		Problems: []*admin.Problem{{
			Kind: "minc", Failure: failure(chosen), Tables: []string{chosen, chosen}, Tablets: 9, Examples: tablets,
			HeldWrites: map[string]string{chosen: chosen}, Servers: []string{chosen, chosen},
		}, {
			Kind: "waiting", Failure: &admin.Failure{Reason: "private", Message: chosen}, Servers: []string{chosen},
		}, {
			Kind: "waiting", Failure: &admin.Failure{Reason: "standby", Message: chosen}, Servers: []string{chosen}, Tables: []string{chosen},
		}, {
			Kind: "copy", Failure: &admin.Failure{Reason: "failed", Message: chosen}, Servers: []string{chosen}, Tables: []string{chosen},
			Tablets: 9, Examples: tablets,
		}},
		Copies:      &admin.CopySummary{UnderWay: 1, Examples: copies},
		Servers:     []*admin.ServerInfo{{Address: chosen, HttpAddress: chosen, State: chosen, Version: chosen, Error: new(chosen)}},
		Compactions: []*admin.Compaction{{Kind: "minc", Table: chosen, EndRow: []byte(chosen), Server: new(chosen)}},
	}})
	for _, query := range []url.Values{{}, {"table": {chosen}, "row": {chosen + `\`}, "show": {chosen}, "page": {chosen}}} {
		page := get(p, local, query.Encode()).Body.String()
		if !strings.Contains(html.UnescapeString(page), "<bdi>"+shown+"</bdi>") {
			t.Errorf("%v: the row is not shown:\n%s", query, page)
		}
		for _, raw := range []string{"<u>", `"'`, "\x1b", "\u202e", "\xff"} {
			if at := strings.Index(page, raw); at >= 0 {
				t.Errorf("%v: %q is in the page, after %q", query, raw, page[max(at-80, 0):at])
			}
		}
	}
}

func TestFindingTablets(t *testing.T) {
	f := &fixed{status: admin.ServerStatus{Tables: []*admin.TableStatus{{Name: "t"}}}}
	var previous []byte
	for i := 1; i <= 50; i++ {
		tablet := &admin.TabletInfo{ID: int64(i), State: "open", PrevEndRow: previous}
		if i < 50 {
			tablet.EndRow = fmt.Appendf(nil, "r%02d", i)
		}
		f.tablets, previous = append(f.tablets, tablet), tablet.EndRow
	}
	f.tablets[2].Failure, f.tablets[3].MemtableBytes, f.tablets[4].State = &admin.Failure{}, 1, "unloaded"
	p, tags := open(t, nil, f), regexp.MustCompile(`</?(bdi|i|span)\b[^>]*>`)
	const marked, only = `(?s)aria-current="true">\s*<th class="id">\w+</th>\s*<td class="wide">`, `<tbody>\s*<tr>\s*<th class="id">\w+</th>\s*<td class="wide">`
	for query, want := range map[string]string{
		"":                      `1–20 of 50`,
		"page=2":                `21–40 of 50`,
		"page=99":               `41–50 of 50`,
		"page=-1":               `1–20 of 50`,
		"row=r20":               marked + `\(r19, r20\].*1–20 of`,
		`row=r20\x00`:           marked + `\(r20, r21\].*21–40 of`,
		"row=z":                 marked + `\(r49, \+inf\]`,
		`row=\q`:                `class="notice">[^<]*backslash`,
		"show=failing":          only + `\(r02, r03\]`,
		"show=unflushed":        only + `\(r03, r04\]`,
		"show=not-open":         only + `\(r04, r05\]`,
		"show=failing&row=r02":  `The filter hides`,
		"show=failing&row=r03x": `The filter hides`,
	} {
		page := html.UnescapeString(tags.ReplaceAllString(get(p, local, query).Body.String(), ""))
		if _, section, _ := strings.Cut(page, `<section id="tablets"`); !regexp.MustCompile(want).MatchString(section) {
			t.Errorf("?%s does not match %s:\n%.1500s", query, want, section)
		}
	}
}

func TestTheFilterForCopiesKeepsTabletsThatAreMovingOrShortOfStandbys(t *testing.T) {
	following := &admin.TabletCopy{Standby: true, State: "following"}
	for tablet, want := range map[*admin.TabletInfo]bool{
		{}: false,
		{WantedStandbys: new(int32(1)), Copies: []*admin.TabletCopy{following}}:                      false,
		{WantedStandbys: new(int32(2)), Copies: []*admin.TabletCopy{following}}:                      true,
		{WantedStandbys: new(int32(1)), Copies: []*admin.TabletCopy{{Standby: true, State: "down"}}}: true,
		{Copies: []*admin.TabletCopy{{Move: true, State: "following"}}}:                              true,
	} {
		if filters["copying"](tablet) != want {
			t.Errorf("%v: want %t", tablet, want)
		}
	}
}

func TestTheStripLeadsToTheWorstTablet(t *testing.T) {
	tablets := make([]*admin.TabletInfo, 10_000)
	for i := range tablets {
		tablets[i] = &admin.TabletInfo{State: "open", PrevEndRow: fmt.Append(nil, i), EndRow: fmt.Append(nil, i+1)}
	}
	tablets[9900].State, tablets[9950].Failure, tablets[9999].Failure = "unloaded", &admin.Failure{}, &admin.Failure{}
	bars := strip(tablets, strconv.Itoa)
	want := []bar{{"good", "100 of 100 tablets open in (9800, 9900]", "491"}, {"bad", "2 of 100 tablets failing in (9900, 10000]", "498"}}
	if got := bars[98:]; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestChartsSpanTheLastFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var h history
		defer h.follow(func() tserver.Totals {
			seconds := int64(time.Since(began).Seconds())
			return tserver.Totals{MemoryBytes: 600 - seconds, FailedMincs: uint64(3 * seconds)}
		})()
		time.Sleep(10 * time.Minute)
		synctest.Wait()
		c := h.charts(false)
		if points := c.Memory.Lines[0].Points; c.Memory.Peak != status.Bytes(300).String() || !strings.HasPrefix(points, "0,0 ") || !strings.HasSuffix(points, " 150,100 ") {
			t.Errorf("memory fell from 300 to 0, and is drawn as %+v", c.Memory)
		}
		if c.Compactions.Peak != "3/s" || c.Compactions.Span != "5m 0s" {
			t.Errorf("3 failures a second peak at %s over %s", c.Compactions.Peak, c.Compactions.Span)
		}
	})
}
