package peer

import (
	"bytes"
	"context"
	"testing"

	"golang.org/x/sync/errgroup"
)

func TestReusedBuffersKeepRepliesApart(t *testing.T) {
	const size = 256 << 10
	a, b := pair(t, nil)
	b.Fill("repeat", func(_ context.Context, _ string, request []byte, buffer *[]byte) ([]byte, error) {
		*buffer = append((*buffer)[:0], bytes.Repeat(request, size)...)
		return *buffer, nil
	})
	var callers errgroup.Group
	for caller := range byte(4) {
		callers.Go(func() error {
			buffer := make([]byte, size)
			for range 20 {
				reply, err := a.CallInto(t.Context(), b.Peer, "repeat", buffer, []byte{caller})
				if err != nil {
					return err
				} else if bytes.Count(reply, []byte{caller}) != size || &reply[0] != &buffer[0] {
					t.Error("a reply is another caller's, or is not in its buffer")
				}
			}
			return nil
		})
	}
	if err := callers.Wait(); err != nil {
		t.Fatal(err)
	}
}
