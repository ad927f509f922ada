package cli

import "testing"

func TestProgressBar(t *testing.T) {
	for done, want := range map[int64]string{
		0:   "[                              ] 0%",
		100: "[###############               ] 50%",
		999: "[##############################] 100%",
	} {
		if got := ProgressBar(done, 200); got != want {
			t.Errorf("%d of 200 is drawn as %q", done, got)
		}
	}
}
