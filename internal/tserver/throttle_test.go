package tserver

import (
	"testing"
	"time"
)

func TestThePaceFallsSmoothlyUntilWritesAreHeld(t *testing.T) {
	var last time.Duration
	for depth := range 50 {
		d, hold := pace(1<<20, depth, 15)
		switch {
		case hold != (depth >= 45), depth <= 15 && d != 0:
			t.Fatalf("with %d files: %v, held: %v", depth, d, hold)
		case depth > 16 && !hold && (d <= last || d > last*3/2):
			t.Fatalf("file %d takes the pace from %v to %v", depth, last, d)
		}
		last = d
	}
}

func TestAMergeDoesNotCountAsABacklog(t *testing.T) {
	if got := depthOf(tabletOf("- F9:- G5:-m H5:m- I1:-")); got != 2 {
		t.Fatalf("depth %d", got)
	}
}
