package majc

// maxInputs bounds the files that one majc reads at once, unless a user asked for all.
const maxInputs = 32

// Span is the files [First, End) of a list.
type Span struct{ First, End int }

// Pick chooses files to merge, given their sizes in order of age, newest first.
// It takes the longest run whose total exceeds ratio times its largest file.
// With more than maxFiles files and no such run, it takes the run that comes
// nearest, among those long enough to bring the count down.
func Pick(sizes []int64, ratio float64, maxFiles int) (Span, bool) {
	var byRatio, nearest Span
	var nearestRatio float64
	needed := min(len(sizes)-max(maxFiles, 1)+1, maxInputs)
	for first := range sizes {
		var total, largest int64
		for end := first + 1; end <= min(first+maxInputs, len(sizes)); end++ {
			size := max(sizes[end-1], 1)
			total, largest = total+size, max(largest, size)
			count, reached := end-first, float64(total)/float64(largest)
			if count < 2 {
				continue
			}
			if reached > ratio && count > byRatio.End-byRatio.First {
				byRatio = Span{first, end}
			}
			if needed >= 2 && count >= needed && reached > nearestRatio {
				nearest, nearestRatio = Span{first, end}, reached
			}
		}
	}
	if byRatio.End > 0 {
		return byRatio, true
	}
	return nearest, nearest.End > 0
}
