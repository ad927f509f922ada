package volume_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/volume"
)

const (
	spi = "org.apache.accumulo.core.spi.fs."
	old = "org.apache.accumulo.server.fs."

	chooser         = "general.volume.chooser"
	tableDelegate   = "table.custom.volume.chooser"
	defaultDelegate = "general.custom.volume.chooser.default"
	tableList       = "table.custom.volume.preferred"
	defaultList     = "general.custom.volume.preferred.default"
	interval        = "general.custom.spaceaware.volume.chooser.recompute.interval"
)

type properties = map[string]string

type sizedVolume struct {
	volume.Volume
	space volume.Space
}

func (v *sizedVolume) Space(context.Context) (volume.Space, error) { return v.space, nil }

func candidates() []volume.Candidate {
	return []volume.Candidate{
		{URI: "file:///a", Volume: &sizedVolume{space: volume.Space{FreeBytes: 2000, TotalBytes: 10000}}},
		{URI: "/b/", Volume: &sizedVolume{space: volume.Space{FreeBytes: 60, TotalBytes: 100}}},
		{URI: "file:///full", Volume: &sizedVolume{space: volume.Space{TotalBytes: 100}}},
	}
}

func wantShares(t *testing.T, c *volume.Chooser, p properties, from []volume.Candidate, want ...float64) {
	t.Helper()
	const draws, tolerance = 5000, 0.06 // over eight standard deviations
	shares := map[string]float64{}
	for range draws {
		shares[must(c.Choose(t.Context(), p, from)).URI] += 1.0 / draws
	}
	for i, candidate := range from {
		if got := shares[candidate.URI]; math.Abs(got-want[i]) > tolerance || (want[i] == 0) != (got == 0) {
			t.Errorf("%v: %s got a share of %.2f, want %.2f", p, candidate.URI, got, want[i])
		}
	}
}

func TestChoices(t *testing.T) {
	const third = 1.0 / 3
	for _, c := range []struct {
		properties properties
		a, b, full float64
	}{
		{nil, third, third, third},
		{properties{chooser: old + "RandomVolumeChooser", tableList: "/a", tableDelegate: "ignored"}, third, third, third},
		{properties{chooser: spi + "PreferredVolumeChooser", tableList: " file:/a/ ,/b,/a,", defaultList: "/full"}, .5, .5, 0},
		{properties{chooser: old + "PreferredVolumeChooser", tableList: "", defaultList: "/full"}, 0, 0, 1},
		{properties{chooser: spi + "SpaceAwareVolumeChooser", tableList: "/a,/b,/full"}, .25, .75, 0},
		{properties{chooser: spi + "DelegatingChooser", defaultDelegate: old + "SpaceAwareVolumeChooser", tableList: "/a"}, 1, 0, 0},
		{properties{chooser: old + "PerTableVolumeChooser", tableDelegate: spi + "RandomVolumeChooser", defaultDelegate: "ignored"}, third, third, third},
	} {
		wantShares(t, new(volume.Chooser), c.properties, candidates(), c.a, c.b, c.full)
	}
}

func TestErrorsNameWhatToRepair(t *testing.T) {
	const delegating, preferred, spaceAware = spi + "DelegatingChooser", spi + "PreferredVolumeChooser", spi + "SpaceAwareVolumeChooser"
	for _, c := range []struct {
		properties properties
		want       []string
	}{
		{properties{chooser: "com.example.Mine"}, []string{chooser, "com.example.Mine", "RandomVolumeChooser"}},
		{properties{chooser: delegating}, []string{delegating, tableDelegate, defaultDelegate}},
		{properties{chooser: delegating, tableDelegate: "Mine", defaultDelegate: preferred}, []string{tableDelegate, "Mine"}},
		{properties{chooser: delegating, defaultDelegate: old + "PerTableVolumeChooser"}, []string{defaultDelegate, "itself"}},
		{properties{chooser: delegating, tableDelegate: preferred}, []string{tableDelegate, preferred, tableList, defaultList}},
		{properties{chooser: preferred, tableList: "/a,/c", defaultList: "/a"}, []string{tableList, "file:///c", "instance.volumes"}},
		{properties{chooser: preferred, tableList: " , "}, []string{tableList, "no volume"}},
		{properties{chooser: preferred, defaultList: "hdfs://name/a"}, []string{defaultList, `"hdfs"`}},
		{properties{chooser: spaceAware}, []string{spaceAware, tableList}},
		{properties{chooser: spaceAware, tableList: "/full"}, []string{spaceAware, "file:///full", "is full"}},
		{properties{chooser: spaceAware, tableList: "/a", interval: "5m"}, []string{interval, "milliseconds"}},
	} {
		_, err := new(volume.Chooser).Choose(t.Context(), c.properties, candidates())
		for _, want := range c.want {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%v: error %v does not say %q", c.properties, err, want)
			}
		}
	}
	if _, err := new(volume.Chooser).Choose(t.Context(), nil, nil); err == nil {
		t.Error("chose among no volumes")
	}
}

func TestAnObjectStoreCountsAsAllFree(t *testing.T) {
	from := append(candidates()[:1], volume.Candidate{URI: "s3://b/p", Volume: &sizedVolume{space: volume.Space{Unlimited: true}}})
	wantShares(t, new(volume.Chooser), properties{chooser: spi + "SpaceAwareVolumeChooser", tableList: "/a,s3://b/p/"}, from, 1./6, 5./6)
}

func TestWeightsAreCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c volume.Chooser
		p, from := properties{chooser: spi + "SpaceAwareVolumeChooser", tableList: "/a,/b", interval: "1000"}, candidates()
		wantShares(t, &c, p, from, .25, .75, 0)
		from[1].Volume.(*sizedVolume).space.FreeBytes = 0
		time.Sleep(999 * time.Millisecond)
		wantShares(t, &c, p, from, .25, .75, 0)
		time.Sleep(time.Millisecond)
		wantShares(t, &c, p, from, 1, 0, 0)
	})
}

func TestURIs(t *testing.T) {
	for text, want := range map[string]string{
		"file:///a/b": "/a/b", " file:/a/b/ ": "/a/b", "/a//c/../b": "/a/b", "FILE:///": "/", "/a b%20:c": "/a b%20:c",
	} {
		if uri, path := must(volume.CanonicalURI(text)), must(volume.LocalPath(text)); uri != "file://"+want || path != want {
			t.Errorf("%q is %q at %q, want %q", text, uri, path, want)
		}
	}
	for text, want := range map[string]string{"s3://b": "s3://b", " S3://b//p/../q/ ": "s3://b/q", "s3://b/..": "s3://b"} {
		if uri := must(volume.CanonicalURI(text)); uri != want {
			t.Errorf("%q is %q, want %q", text, uri, want)
		}
	}
	for text, want := range map[string]string{
		"s3:b": "BUCKET", "s3:///p": "BUCKET", "s3://b/p?secret": "BUCKET", "s3://key/secret@b": "BUCKET", "hdfs://n/p": `"hdfs"`,
		"": "absolute", "a/b": "absolute", "file:a": "absolute", "file://": "absolute", "file://host/a": "host",
		"s3://key:secret@bucket": `"s3"`, "/a\x00": "NUL",
	} {
		if _, err := volume.CanonicalURI(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want an error that says %s", text, err, want)
		}
	}
}
