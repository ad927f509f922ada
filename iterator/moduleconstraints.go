package iterator

import (
	"context"
	"math"

	"tabletd/cell"
	"tabletd/internal/wasm/abi"
)

// maxGuestViolations is how many of one guest's violations are kept for a mutation.
const maxGuestViolations = 16

// askGuest shows a guest the mutations in batches. Once a call has failed, all that
// are left are refused with code -1: a guest that hangs costs one time limit.
func askGuest(ctx context.Context, c *abi.Class, mutations []cell.Mutation, env ConstraintEnv, refuse func(int, Violation)) {
	b := newGuestBatch(ctx, c, &abi.Setup{User: env.User, Authorizations: env.Authorizations})
	most := b.module.MaxBytes()
	for first := 0; first < len(mutations); {
		for b.clear(); first+len(b.starts) < len(mutations) && b.itemBytes() < maxGuestBatchBytes; {
			m, start := &mutations[first+len(b.starts)], len(b.request)
			if b.request = abi.AppendMutation(b.request, m); len(b.request) > most {
				b.request = b.request[:start]
				break
			}
			b.starts = append(b.starts, start)
		}
		if len(b.starts) == 0 {
			refuse(first, Violation{Code: -1, Description: tooLargeForGuest(most).Error()})
			first++
			continue
		}
		_, err := b.send()
		if err == nil {
			err = readViolations(b.results, len(b.starts), func(int, Violation) {})
		}
		if err != nil {
			failed := Violation{Code: -1, Description: err.Error()}
			for ; first < len(mutations); first++ {
				refuse(first, failed)
			}
			return
		}
		_ = readViolations(b.results, len(b.starts), func(i int, v Violation) { refuse(first+i, v) }) // just checked
		first += len(b.starts)
	}
}

func readViolations(results abi.Reader, mutations int, refuse func(int, Violation)) error {
	for i := range mutations {
		for n := range results.Count() {
			code, description := int32(results.Number()), results.Field()
			if !results.OK() {
				return abi.Malformed()
			} else if code != -1 && (code < 1 || code > math.MaxInt16) {
				return abi.Failf("the guest returned a violation whose code is not from 1 to %d", math.MaxInt16)
			} else if n < maxGuestViolations {
				refuse(i, Violation{Code: int(code), Description: abi.Quote(description)})
			}
		}
	}
	if results.End() != nil {
		return abi.Malformed()
	}
	return nil
}
