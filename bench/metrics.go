package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/google/pprof/profile"
	"golang.org/x/sync/errgroup"

	"tabletd/bench/internal/results"
	"tabletd/internal/cells"
)

const (
	// scrapeInterval is a fifteenth of what the docs suggest.
	scrapeInterval = time.Second

	variantScraped  = "scraped"
	variantProfiled = "profiled"

	metricScrapes      = "scrapes"
	metricSamples      = "CPU samples"
	metricMetricsShare = "% in metrics"
)

// metricsCode matches the functions that count, collect and serve metrics. In an
// ingest, HTTP carries nothing else.
var metricsCode = regexp.MustCompile(`^(github\.com/prometheus/|net/http\.|tabletd/internal/rpc\.\(\*metrics\)|` +
	`tabletd/internal/tserver\.(\(\*spaceCollector\)|\(\*table\)\.count$))`)

// metricsCost measures in two ways, since each misses something. A server cannot
// be kept from counting, so only the profile shows what that costs; and only the
// rates show the waits and the garbage that a scrape causes.
func metricsCost(s *sheet) {
	alone := trial{Kind: "metrics", Cells: s.size(10_000_000), Writers: connections, Tablets: 1}
	scraped, profiled := alone, alone
	scraped.Variant, profiled.Variant = variantScraped, variantProfiled
	many := profiled
	many.Tablets = s.size(1000)
	s.describe(fmt.Sprintf("As ingest, with %d cells and tracing off. Metrics are scraped every %v, except in the first row.", alone.Cells, scrapeInterval),
		metricRate, metricServerCPU, metricScrapes, metricSamples, metricMetricsShare)
	s.race(each(usualRuns, alone, scraped, profiled, many)...)
	base := s.row("not scraped", alone, phaseIngest)
	s.atLeast(0.98, ratio(s.row("scraped", scraped, phaseIngest), base, metricRate), results.Times, "rate when scraped against not")
	for _, t := range []trial{profiled, many} {
		about := fmt.Sprint("tablets: ", t.Tablets)
		s.atMost(2, s.row("scraped and profiled, "+about, t, phaseIngest).Median(metricMetricsShare), "%", "share of the server's CPU in metrics, "+about)
	}
}

func runMetrics(r *run) (err error) {
	if r.Variant == variantProfiled {
		if r.server.Binary, err = os.Executable(); err != nil {
			return err
		}
		r.server.Profiled, r.profiles = true, cmp.Or(r.profiles, filepath.Dir(r.dataDir))
	}
	t, err := r.startWithTable(nil, r.Tablets, connections)
	if err != nil {
		return err
	}
	set, scrapes := cells.Set{Count: r.Cells}, 0
	sample, err := r.measure(phaseIngest, set.Count, func() error {
		group, ctx := errgroup.WithContext(r.ctx)
		ingested := make(chan struct{})
		if r.Variant != "" {
			group.Go(func() (err error) {
				scrapes, err = r.scrapeUntil(ctx, ingested)
				return err
			})
		}
		group.Go(func() error {
			defer close(ingested)
			_, err := t.Ingest(ctx, set, r.Writers)
			return err
		})
		return group.Wait()
	})
	if err != nil {
		return err
	}
	sample[metricScrapes] = float64(scrapes)
	if r.Variant == variantProfiled {
		if err := addMetricsShare(sample, r.profilePath(phaseIngest, "server")+".cpu.pprof"); err != nil {
			return err
		}
	}
	return r.scan(t, set.Digest())
}

func (r *run) scrapeUntil(ctx context.Context, done <-chan struct{}) (scrapes int, err error) {
	for due := time.Tick(scrapeInterval); ; {
		if err := r.server.Scrape(ctx); err != nil {
			return scrapes, err
		}
		scrapes++
		select {
		case <-due:
		case <-done:
			return scrapes, nil
		}
	}
}

// addMetricsShare counts the samples of a CPU profile that have metrics code
// anywhere on their stack.
func addMetricsShare(sample results.Sample, path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	p, err := profile.ParseData(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	count := func() (n float64) {
		for _, s := range p.Sample {
			n += float64(s.Value[0])
		}
		return n
	}
	all := count()
	if all == 0 {
		return errors.New("the ingest was too short for a CPU profile: raise -scale")
	}
	p.FilterSamplesByName(metricsCode, nil, nil, nil)
	sample[metricSamples], sample[metricMetricsShare] = all, 100*count()/all
	return nil
}
