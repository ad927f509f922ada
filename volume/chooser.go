package volume

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	chooserProperty          = "general.volume.chooser"
	tableDelegateProperty    = "table.custom.volume.chooser"
	defaultDelegateProperty  = "general.custom.volume.chooser.default"
	tablePreferredProperty   = "table.custom.volume.preferred"
	defaultPreferredProperty = "general.custom.volume.preferred.default"
	recomputeProperty        = "general.custom.spaceaware.volume.chooser.recompute.interval"

	defaultRecomputeInterval = 5 * time.Minute

	classPrefix    = "org.apache.accumulo.core.spi.fs."
	oldClassPrefix = "org.apache.accumulo.server.fs."
)

type strategy int

const (
	random strategy = iota
	preferred
	spaceAware
	delegating
)

var strategies = map[string]strategy{
	classPrefix + "RandomVolumeChooser":        random,
	classPrefix + "PreferredVolumeChooser":     preferred,
	classPrefix + "SpaceAwareVolumeChooser":    spaceAware,
	classPrefix + "DelegatingChooser":          delegating,
	oldClassPrefix + "RandomVolumeChooser":     random,
	oldClassPrefix + "PreferredVolumeChooser":  preferred,
	oldClassPrefix + "SpaceAwareVolumeChooser": spaceAware,
	oldClassPrefix + "PerTableVolumeChooser":   delegating,
}

// CheckChooserClass returns an error unless class is the Java name of a chooser.
func CheckChooserClass(class string) error {
	if _, ok := strategies[strings.TrimSpace(class)]; !ok {
		return fmt.Errorf("unknown volume chooser class %q: use %s followed by RandomVolumeChooser, "+
			"PreferredVolumeChooser, SpaceAwareVolumeChooser or DelegatingChooser", class, classPrefix)
	}
	return nil
}

// Candidate is a volume that a new file may go to.
type Candidate struct {
	URI    string // in any spelling that [CanonicalURI] accepts
	Volume Volume
}

// Chooser picks volumes for tables' new files. The zero value is ready, and is
// safe for concurrent use. Keep one: it caches how much space volumes have.
type Chooser struct {
	mu      sync.Mutex // never held across I/O
	weights map[string]weight
}

type weight struct {
	freeFraction float64
	measured     time.Time
}

// Choose picks one of candidates as a table's merged properties say, by the
// class in general.volume.chooser, or at random if that is unset. An empty
// property counts as unset.
//
// A preferred list that names anything but candidates is an error on every
// call, so one call tells whether the settings work. SpaceAwareVolumeChooser
// passes over a preferred volume that is full or cannot be measured.
func (c *Chooser) Choose(ctx context.Context, properties map[string]string, candidates []Candidate) (Candidate, error) {
	if len(candidates) == 0 {
		return Candidate{}, errors.New("there is no volume to choose: list one in instance.volumes")
	}
	class, err := resolveClass(properties)
	if err != nil {
		return Candidate{}, err
	}
	how := strategies[class.value]
	if how != random {
		candidates, err = preferredAmong(candidates, properties)
	}
	var chosen Candidate
	switch {
	case err != nil:
	case how == spaceAware:
		chosen, err = c.chooseBySpace(ctx, properties, candidates)
	default:
		chosen = candidates[rand.IntN(len(candidates))]
	}
	if err != nil {
		return Candidate{}, fmt.Errorf("%v: %w", class, err)
	}
	return chosen, nil
}

type setting struct{ key, value string }

func (s setting) String() string { return s.key + "=" + s.value }

func firstSet(properties map[string]string, keys ...string) (setting, bool) {
	for _, key := range keys {
		if value := strings.TrimSpace(properties[key]); value != "" {
			return setting{key, value}, true
		}
	}
	return setting{}, false
}

// resolveClass returns the setting that names the class in effect, past any delegation.
func resolveClass(properties map[string]string) (setting, error) {
	outer, ok := firstSet(properties, chooserProperty)
	if !ok {
		return setting{chooserProperty, classPrefix + "RandomVolumeChooser"}, nil
	}
	if err := CheckChooserClass(outer.value); err != nil {
		return setting{}, fmt.Errorf("%s: %w", outer.key, err)
	}
	if strategies[outer.value] != delegating {
		return outer, nil
	}
	inner, ok := firstSet(properties, tableDelegateProperty, defaultDelegateProperty)
	if !ok {
		return setting{}, fmt.Errorf("%v has no chooser to delegate to: set %s or %s to a chooser class",
			outer, tableDelegateProperty, defaultDelegateProperty)
	}
	if err := CheckChooserClass(inner.value); err != nil {
		return setting{}, fmt.Errorf("%s: %w", inner.key, err)
	}
	if strategies[inner.value] == delegating {
		return setting{}, fmt.Errorf("%v would delegate to itself: set it to another chooser class", inner)
	}
	return inner, nil
}

func preferredAmong(candidates []Candidate, properties map[string]string) ([]Candidate, error) {
	list, ok := firstSet(properties, tablePreferredProperty, defaultPreferredProperty)
	if !ok {
		return nil, fmt.Errorf("no preferred volume: set %s or %s to a comma list of volumes from instance.volumes",
			tablePreferredProperty, defaultPreferredProperty)
	}
	var listed []Candidate
	seen := map[string]bool{}
	for text := range strings.SplitSeq(list.value, ",") {
		if strings.TrimSpace(text) == "" {
			continue
		}
		uri, err := CanonicalURI(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", list.key, err)
		}
		i := slices.IndexFunc(candidates, func(c Candidate) bool {
			own, err := CanonicalURI(c.URI)
			return err == nil && own == uri
		})
		if i < 0 {
			return nil, fmt.Errorf("%s names %s, which is not a volume of this server: remove it, or add it to instance.volumes",
				list.key, uri)
		}
		if !seen[uri] {
			seen[uri] = true
			listed = append(listed, candidates[i])
		}
	}
	if len(listed) == 0 {
		return nil, fmt.Errorf("%s names no volume: set it to a comma list of volumes from instance.volumes", list.key)
	}
	return listed, nil
}

func (c *Chooser) chooseBySpace(ctx context.Context, properties map[string]string, candidates []Candidate) (Candidate, error) {
	maxAge := defaultRecomputeInterval
	if interval, ok := firstSet(properties, recomputeProperty); ok {
		millis, err := strconv.ParseInt(interval.value, 10, 64)
		if err != nil || millis < 0 {
			return Candidate{}, fmt.Errorf("%s is %q: set it to a whole number of milliseconds", interval.key, interval.value)
		}
		maxAge = time.Duration(min(millis, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
	}
	var (
		chosen   Candidate
		total    float64
		unusable error
	)
	for _, candidate := range candidates {
		free, err := c.freeFraction(ctx, candidate, maxAge)
		if err != nil {
			unusable = errors.Join(unusable, fmt.Errorf("%s: %w", candidate.URI, err))
			continue
		}
		if total += free; rand.Float64() < free/total {
			chosen = candidate
		}
	}
	if total == 0 {
		return Candidate{}, fmt.Errorf("no preferred volume has space: free some, or add a volume to %s: %w",
			tablePreferredProperty, unusable)
	}
	return chosen, nil
}

// freeFraction caches only success, so that a repaired volume is used at once.
func (c *Chooser) freeFraction(ctx context.Context, candidate Candidate, maxAge time.Duration) (float64, error) {
	c.mu.Lock()
	w, ok := c.weights[candidate.URI]
	c.mu.Unlock()
	if ok && time.Since(w.measured) < maxAge {
		return w.freeFraction, nil
	}
	space, err := candidate.Volume.Space(ctx)
	if err != nil {
		return 0, err
	}
	if space.Unlimited {
		space.FreeBytes, space.TotalBytes = 1, 1
	}
	if space.FreeBytes == 0 || space.TotalBytes == 0 {
		return 0, errors.New("the volume is full")
	}
	w = weight{float64(space.FreeBytes) / float64(space.TotalBytes), time.Now()}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.weights == nil {
		c.weights = map[string]weight{}
	}
	c.weights[candidate.URI] = w
	return w.freeFraction, nil
}
