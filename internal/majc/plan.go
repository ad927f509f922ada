package majc

import (
	"iter"
	"math"
)

const (
	// maxInputs bounds the files that one majc reads at once, unless a user asked for all.
	maxInputs = 32
	// A run that is cheapFactor times smaller than the best one goes before it.
	cheapFactor = 16
)

// Span is the files [First, End) of a list.
type Span struct{ First, End int }

func (s Span) len() int { return s.End - s.First }

// candidate is a run of at least two files.
type candidate struct {
	Span
	bytes int64
	// ratio is of its total to its largest file.
	ratio float64
}

// Pick chooses files to merge, given their sizes in order of age, newest first.
// It takes the longest run whose total exceeds ratio times its largest file.
// With more than maxFiles files and no such run, it takes the run that comes
// nearest, among those long enough to bring the count down.
//
// A much cheaper run goes first: a close cancels a majc, so while a tablet keeps
// splitting only the short ones finish.
func Pick(sizes []int64, ratio float64, maxFiles int) (Span, bool) {
	longestUpTo := func(bytes int64) (longest candidate) {
		for c := range candidates(sizes) {
			if c.ratio > ratio && c.bytes <= bytes && c.len() > longest.len() {
				longest = c
			}
		}
		return longest
	}
	best := longestUpTo(math.MaxInt64)
	if cheap := longestUpTo(best.bytes / cheapFactor); cheap.End > 0 {
		return cheap.Span, true
	}
	if needed := min(len(sizes)-max(maxFiles, 1)+1, maxInputs); best.End == 0 && needed >= 2 {
		for c := range candidates(sizes) {
			if c.len() >= needed && c.ratio > best.ratio {
				best = c
			}
		}
	}
	return best.Span, best.End > 0
}

func candidates(sizes []int64) iter.Seq[candidate] {
	return func(yield func(candidate) bool) {
		for first := range sizes {
			var total, largest int64
			for end := first + 1; end <= min(first+maxInputs, len(sizes)); end++ {
				size := max(sizes[end-1], 1)
				total, largest = total+size, max(largest, size)
				if end-first >= 2 && !yield(candidate{Span{first, end}, total, float64(total) / float64(largest)}) {
					return
				}
			}
		}
	}
}
