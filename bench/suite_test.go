package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"tabletd/bench/internal/results"
)

// fakeSheet's runs take no time: rate says how fast each was, or that it failed.
func fakeSheet(t *testing.T, rate func(trial) (float64, error), args ...string) *sheet {
	o, err := parse(args)
	if err != nil {
		t.Fatal(err)
	}
	s := &suite{options: o, ctx: t.Context(), outcomes: map[trial][]outcome{}, failed: map[trial]bool{}}
	s.launch = func(t trial) (outcome, error) {
		r, err := rate(t)
		return outcome{phaseIngest: {{metricRate: r}}, phaseScan: {{metricRate: 1 / r}}}, err
	}
	return &sheet{s, &results.Workload{Name: "ingest"}}
}

func TestPeersTakeTurnsAtTheirBest(t *testing.T) {
	rates := map[string]float64{"tabletd1": 5, "tabletd2": 6, "tabletd4": 8, "pebble1": 1, "pebble2": 4, "pebble4": 2}
	var order []string
	s := fakeSheet(t, func(t trial) (float64, error) {
		order = append(order, fmt.Sprint(t.Peer, t.Writers))
		return rates[order[len(order)-1]], nil
	}, "-quick")
	ingest(s)
	scanned := &sheet{s.suite, &results.Workload{Name: "scan"}}
	scan(scanned)

	const want = "tabletd1 tabletd2 tabletd4 pebble1 pebble2 pebble4 pebble2 tabletd4 tabletd4 pebble2"
	if got := strings.Join(order, " "); got != want {
		t.Errorf("ran %s\nwant %s", got, want)
	}
	ratios := quickRatios(&results.Results{Workloads: []*results.Workload{s.Workload, scanned.Workload}})
	if *ratios["ingest"] != 2 || *ratios["scan"] != 0.5 {
		t.Errorf("the ratios are %v and %v", *ratios["ingest"], *ratios["scan"])
	}
}

func TestOneWrongRunWithdrawsTheFigure(t *testing.T) {
	runs := 0
	s := fakeSheet(t, func(trial) (float64, error) {
		if runs++; runs == 5 {
			return 0, errors.New("wrong result")
		}
		return 1, nil
	})
	s.compare(phaseIngest, 1, each(usualRuns, trial{Peer: peerTabletd}, trial{Peer: peerPebble}))
	if len(s.Errors) != 1 || s.Figures[0].Value != nil {
		t.Errorf("errors %q, verdict %q", s.Errors, s.Figures[0].Verdict())
	}
}

func TestWithoutJavaTheReportSaysThatAccumuloWasNotMeasured(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := parse([]string{"-peers", peerAccumulo}); err == nil || !strings.Contains(err.Error(), "java") {
		t.Errorf("asking for it gave %v", err)
	}
	runs := map[string]int{}
	s := fakeSheet(t, func(trial trial) (float64, error) {
		runs[trial.Peer]++
		return 1, nil
	})
	ingest(s)
	// Three numbers of writers, then the best twice more.
	if want := map[string]int{peerTabletd: 5, peerPebble: 5, peerPebbleBest: 5, peerLevelDB: 5}; !maps.Equal(runs, want) {
		t.Errorf("the runs were %v", runs)
	}
	if last := s.Figures[len(s.Figures)-1]; len(s.Errors) > 0 || last.AtLeast != accumuloGoal || last.Verdict() != "not measured" {
		t.Errorf("the report is:\n%s", s.Markdown())
	}
}

func TestNoGoalIsMetWithoutRuns(t *testing.T) {
	for _, w := range workloads {
		s := fakeSheet(t, func(trial trial) (float64, error) {
			if kinds[trial.Kind] == nil {
				t.Errorf("%s has a trial of unknown kind %s", w.name, trial.Kind)
			}
			return 0, errors.New("failed")
		})
		w.run(s)
		if len(s.Errors) == 0 || len(s.Figures) == 0 || slices.ContainsFunc(s.Figures, func(f results.Figure) bool { return f.Value != nil }) {
			t.Errorf("with every run failing, the report is:\n%s", s.Markdown())
		}
	}
}
