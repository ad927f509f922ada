//go:build java

package itest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tabletd/thrift/proxy"
)

// exchangeSteps builds a table whose tablets share files, and have deletes that hide the cells of older ones.
func exchangeSteps(rng *rand.Rand) (steps []string) {
	for _, property := range []string{
		"table.groups.enabled=g", "table.group.g=f1,f3", "table.iterator.scan.vers.opt.maxVersions=2",
		"table.compaction.major.ratio=100", "table.file.compress.blocksize=1K", "table.custom.note=a=b c",
	} {
		steps = append(steps, "property "+property)
	}
	// No two cells have one timestamp, since Accumulo leaves the order of identical keys open.
	timestamps := rng.Perm(3000)
	for i, timestamp := range timestamps {
		value := fmt.Sprint("é", i)
		if rng.IntN(8) == 0 {
			value = "-"
		}
		steps = append(steps, fmt.Sprintf("cell r;%02d f%d:q [%s] %d %s", rng.IntN(100), rng.IntN(4), []string{"", "a&b"}[rng.IntN(2)], timestamp-100, value))
		if split, due := map[int]string{999: "r;50", 1999: "r;25", 2499: "a"}[i]; due { // the first tablet stays empty
			steps = append(steps, "split "+split)
		}
	}
	return steps
}

// buildBySteps does as build in Exports.java.
func (n *node) buildBySteps(table string, steps []string) {
	must(n.t, n.Proxy.CreateTable(n.ctx, n.Credential, table, true, proxy.TimeType_LOGICAL))
	for _, step := range steps {
		switch verb, rest, _ := strings.Cut(step, " "); verb {
		case "property":
			n.set(table, rest)
		case "cell":
			n.writeEntries(table, rest)
		case "split":
			n.split(table, rest)
		}
	}
}

// describeAsSteps does as describe in Exports.java.
func (n *node) describeAsSteps(table string) (lines []string) {
	n.write(table, put("~clock", "now"))
	add := func(verb string, items []string) {
		for _, item := range items {
			lines = append(lines, verb+" "+item)
		}
	}
	add("property", n.ownProperties(table))
	add("split", n.splitPoints(table, 100))
	add("cell", n.detailed(table))
	return lines
}

// itest/java/run.sh --exports runs this.
func TestExportsCrossToAndFromAccumulo(t *testing.T) {
	for _, address := range result(net.InterfaceAddrs()).of(t) {
		if ip, ok := address.(*net.IPNet); !ok || !ip.IP.IsLoopback() {
			t.Fatalf("Accumulo would listen on %v: use itest/java/run.sh --exports", address)
		}
	}
	for _, release := range []string{"1", "2"} {
		t.Run("Accumulo"+release, func(t *testing.T) {
			t.Parallel()
			n, dir := startImporting(t)
			n.authorize("root", "a", "b")
			steps := exchangeSteps(seeded(t))
			saveFile(t, dir+"/steps.txt", []byte(strings.Join(steps, "\n")))
			n.buildBySteps("built", steps)
			wantWarnings(t, n.export("built", dir+"/from-tabletd"))

			runExports(t, "ACCUMULO"+release, dir)

			wantCrossed := func(t *testing.T, imported, exported []string) {
				t.Helper()
				wantSame(t, imported, exported)
				for _, step := range steps {
					if !strings.HasPrefix(step, "cell ") && !slices.Contains(imported, step) {
						t.Errorf("neither table has %s", step)
					}
				}
				if len(imported) < 500 {
					t.Errorf("the tables have only %q", imported)
				}
			}
			described := func(t *testing.T, name string) []string {
				return strings.Split(strings.TrimSpace(string(result(os.ReadFile(filepath.Join(dir, name))).of(t))), "\n")
			}
			t.Run("imports", func(t *testing.T) {
				exported := n.within(t).describeAsSteps("built")
				for i := range exported { // an export gives a constraint the name that both releases know
					exported[i] = strings.Replace(exported[i], ".core.data.constraints.", ".core.constraints.", 1)
				}
				wantCrossed(t, described(t, "from-tabletd.txt"), exported)
			})
			t.Run("exports", func(t *testing.T) {
				n := n.within(t)
				n.importFiles("imported", dir+"/from-accumulo")
				wantCrossed(t, n.describeAsSteps("imported"), described(t, "from-accumulo.txt"))
			})
		})
	}
}

// runExports runs Exports.java with the java and the class path that two variables of this prefix name.
func runExports(t *testing.T, prefix, dir string) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	java := exec.CommandContext(ctx, os.Getenv(prefix+"_JAVA"), "-Dfile.encoding=UTF-8", "-cp", os.Getenv(prefix+"_CLASSPATH"), "Exports", dir)
	if output, err := java.CombinedOutput(); err != nil {
		for _, path := range result(filepath.Glob(dir + "/cluster/logs/*")).of(t) {
			log := result(os.ReadFile(path)).of(t)
			t.Logf("%s ends:\n%s", filepath.Base(path), log[max(0, len(log)-4<<10):])
		}
		t.Fatalf("Exports.java, with %s_JAVA: %v\n%s", prefix, err, output)
	}
}
