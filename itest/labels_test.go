package itest

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"testing"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

func TestLabelsApplyBelowEveryIterator(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	n.authorize("root", "A", "B")
	n.write("t", putColumn("r", "f", "1", "S", "secret"), putColumn("s", "f", "1", "S", "secret"))
	n.compactAll("t") // a compaction has no authorizations, and keeps every label
	n.write("t", putColumn("r", "f", "2", "A&B", "both"))
	n.write("t", putColumn("r", "f", "3", "", "open"))

	n.wantScan("t", nil, "r f:2 both", "r f:3 open")
	n.wantScan("t", &proxy.ScanOptions{Authorizations: byteRows(" A ")}, "r f:3 open")
	wantRaised[securityException](t, errorOf(n.tryScan("t", &proxy.ScanOptions{Authorizations: byteRows("S")})), "BAD_AUTHORIZATIONS")
	wantRaised[securityException](t, errorOf(n.Proxy.GetMaxRow(n.ctx, n.Credential, "t", byteRows("S"), nil, true, nil, true)), "BAD_AUTHORIZATIONS")

	// Each of these would betray the hidden cells, at the lowest priority there is.
	n.wantScan("t", scanningWith(iteratorAt(1, "i", coreIterators+"FirstEntryInRowIterator")), "r f:2 both")
	n.wantScan("t", scanningWith(iteratorAt(1, "i", userIterators+"VisibilityFilter", "auths=S")), "r f:3 open")
	n.wantScan("t", scanningWith(iteratorAt(1, "i", userIterators+"LargeRowFilter", "max_columns=2")), "r f:2 both", "r f:3 open")
	n.wantScan("t", scanningWith(iteratorAt(1, "i", userIterators+"WholeRowIterator"), iteratorAt(2, "j", userIterators+"GrepIterator", "term=secret")))
	wantPrinted(t, string(result(n.Proxy.GetMaxRow(n.ctx, n.Credential, "t", nil, nil, true, nil, true)).of(t)), "r")

	n.set("t", "table.security.scan.visibility.default=S")
	n.wantScan("t", nil, "r f:2 both")
	n.authorize("root", "S")
	n.wantScan("t", nil, "r f:1 secret", "r f:3 open", "s f:1 secret")
}

func TestAccumuloAccessCasesThroughAServer(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../../shared/accumulo/access-testdata.json")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("accumulo-access's test data is not here")
	}
	var groups []struct {
		Auths [][]string
		Tests []struct {
			ExpectedResult string
			Expressions    []string
		}
	}
	must(t, errors.Join(err, json.Unmarshal(text, &groups)))
	n, cases := startOnMem(t), 0
	n.create("t")
	for _, g := range groups {
		if len(g.Auths) != 1 {
			continue
		}
		n.authorize("root", g.Auths[0]...)
		for _, test := range g.Tests {
			for _, label := range test.Expressions {
				cases++
				row, got := rowName(cases), "INACCESSIBLE"
				if err := n.Write(n.ctx, "t", []cell.Mutation{putColumn(row, "f", "q", label, "v")}); err != nil {
					wantRaised[*proxy.AccumuloException](t, err, "malformed visibility label")
					got = "ERROR"
				}
				if len(result(n.tryScan("t", &proxy.ScanOptions{Range: rowsFromTo(row, "s")})).of(t)) > 0 {
					got = "ACCESSIBLE"
				}
				if got != test.ExpectedResult {
					t.Errorf("%q with %q is %s; want %s", label, g.Auths[0], got, test.ExpectedResult)
				}
			}
		}
	}
	if t.Log(cases, "cases"); cases == 0 {
		t.Error("the file has no cases")
	}
}
